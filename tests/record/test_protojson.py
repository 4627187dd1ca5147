"""Our ProtoJSON is protobuf's own, for every message that the ledger stores."""

import json

import pytest
from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import FieldDescriptor as Field
from hypothesis import given, settings
from hypothesis import strategies as st

from leafscar.record import protojson
from leafscar.v1.common_pb2 import Passage
from leafscar.v1.events_pb2 import Event

TEXT = st.text(max_size=5)
SCALARS = {
    Field.TYPE_STRING: TEXT,
    Field.TYPE_BYTES: st.binary(max_size=5),
    Field.TYPE_BOOL: st.booleans(),
    Field.TYPE_UINT32: st.integers(0, 2**32 - 1),
    Field.TYPE_UINT64: st.integers(0, 2**64 - 1),
    Field.TYPE_INT64: st.integers(-(2**63), 2**63 - 1),
    Field.TYPE_FLOAT: st.floats(-(2.0**100), 2.0**100, width=32) | st.just(float("inf")),
    Field.TYPE_DOUBLE: st.floats(allow_nan=False),
}
WELL_KNOWN = {
    "Timestamp": st.fixed_dictionaries(
        {"seconds": st.integers(0, 2**33), "nanos": st.integers(0, 10**9 - 1)}
    ),
    "Struct": st.dictionaries(TEXT, TEXT | st.none() | st.lists(st.integers(0, 9), max_size=2), max_size=2),
    "Value": st.fixed_dictionaries({"string_value": TEXT}),
}


def values(field):
    if field.message_type and field.message_type.GetOptions().map_entry:
        return st.dictionaries(TEXT, TEXT, max_size=2)
    if field.message_type:
        one = (
            WELL_KNOWN[name]
            if (name := field.message_type.name) in WELL_KNOWN
            else fields_of(field.message_type)
        )
    else:
        one = (
            st.sampled_from(list(field.enum_type.values_by_number))
            if field.enum_type
            else SCALARS[field.type]
        )
    return st.lists(one, max_size=2) if field.is_repeated else one


def fields_of(descriptor):
    return st.fixed_dictionaries(
        {}, optional={f.name: values(f) for f in descriptor.fields if f.number < 100}
    )


FACTS = [field.message_type for field in Event.DESCRIPTOR.oneofs_by_name["fact"].fields]
CONTENTS = [fact.fields_by_name["content"].message_type for fact in FACTS if "content" in fact.fields_by_name]


def messages(descriptor):
    return fields_of(descriptor).map(lambda fields: message_factory.GetMessageClass(descriptor)(**fields))


MESSAGES = st.one_of(
    messages(descriptor) for descriptor in (Event.DESCRIPTOR, Passage.DESCRIPTOR, *FACTS, *CONTENTS)
)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(MESSAGES)
def test_each_reads_what_the_other_writes(message):
    kind = type(message)
    assert json_format.Parse(protojson.dumps(message), kind()) == message
    assert protojson.loads(protojson.dumps(message), kind) == message
    assert protojson.loads(json_format.MessageToJson(message).encode(), kind) == message


def test_a_record_leaves_out_content_and_passages():
    event = Event(
        hash=b"h", tool_call_finished={"shown": [{"id": "1_0", "passage": {"text": "t"}}], "content": {}}
    )
    assert json.loads(protojson.dumps(event)) == {"toolCallFinished": {"shown": [{"id": "1_0"}]}}


@pytest.mark.parametrize(
    "data", [b"", b"[]", b'{"runForgotten": {}}', b'{"seq": "x"}', b'{"time": 3}', b'{"hash": ""}']
)
def test_what_this_release_does_not_know_is_refused(data):
    with pytest.raises(ValueError):
        protojson.loads(data, Event)
