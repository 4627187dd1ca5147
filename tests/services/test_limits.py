"""Every field has a stated limit, and nothing within the limits is lost in silence."""

import grpc
import pytest
from aiohttp import web
from google.protobuf.descriptor import FieldDescriptor as Field

from leafscar import errors
from leafscar.limits import is_ours, limit_of
from leafscar.v1 import common_pb2 as common
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.corpus_pb2 import Document
from leafscar.v1.search_pb2 import SearchRequest
from leafscar.v1.service_facts_pb2 import INGESTED_ADDED, INGESTED_INVALID
from tests.services.governance.test_erasure import ERASE
from tests.services.search.retrieval.test_filters import where
from tests.support.completions import answer
from tests.support.model_server import ModelServer
from tests.support.site import ADMIN_TOKEN, FIRM, METHODS, documents_of


def fields_of(*messages):
    for field in (field for message in messages for field in message.fields):
        yield field
        if is_ours(field.message_type):
            yield from fields_of(field.message_type)


INPUTS = set(fields_of(facts.ModelResponded.DESCRIPTOR, *(method.input_type for method in METHODS.values())))


def is_bounded(field):
    limit, kind = limit_of(field), field.message_type
    if limit.otherwise:
        return True
    if field.is_repeated and not limit.items:
        return False
    if kind and not kind.GetOptions().map_entry:
        return is_ours(kind) or kind.name == "Timestamp" or limit.bytes
    if kind or field.cpp_type == Field.CPPTYPE_STRING:
        return limit.characters or limit.bytes
    return field.type in (Field.TYPE_BOOL, Field.TYPE_ENUM) or limit.value or field.is_repeated


def test_every_field_of_a_request_or_a_model_s_reply_declares_its_limit():
    assert sorted(field.full_name for field in INPUTS if not is_bounded(field)) == []
    assert not is_bounded(common.Passage.DESCRIPTOR.fields_by_name["text"])


async def test_each_string_of_each_request_is_refused_past_its_limit(shared_replica):
    for name, method in METHODS.items():
        for field in method.input_type.fields:
            if most := limit_of(field).characters:
                too_long = ["x" * (most + 1)] if field.is_repeated else "x" * (most + 1)
                too_long = {"key": too_long[0]} if field.message_type else too_long
                with pytest.raises(
                    errors.InvalidArgument, match=f"`{field.name}` has {most + 1:,} characters"
                ):
                    await getattr(shared_replica, name)(**{field.name: too_long})


async def test_what_is_too_large_is_refused_and_not_stored(site, replica):
    run = (await replica.OpenRun(corpus="firm", query="q")).run.name
    [(before,)] = site.sql("SELECT count(*) FROM events")
    long_values = where("kind", "IN", *["x" * 200] * 1000)
    for call, words in [
        (
            replica.CloseRun(run=run, answer=[{"id": "1", "justification": "x" * 190_000}]),
            "answer.justification",
        ),
        (replica.ForkRun(run=run, restore=["1_0"] * 10_001), "10,001 entries"),
        (replica.ForkRun(run=run, restore=["1_0"] * 1_000_000), "The request is too large"),
        (replica.search(filters=[long_values]), "`filters` has 20"),
        (replica.search(rollouts=9), "limit is 8"),
        (replica.ListRuns(state=99), "`state` is no"),
        (replica.ListRuns(since={"seconds": 2**50}), "years 1 and 9999"),
    ]:
        with pytest.raises(errors.InvalidArgument, match=words):
            await call
    outcomes = (await replica.ingest({"huge": "word " * 3_200_001, "small": "Rain."})).outcomes
    assert [outcome.ingested for outcome in outcomes] == [INGESTED_INVALID, INGESTED_ADDED]
    assert "`text` has 16,000,005 bytes" in outcomes[0].cause
    assert site.sql("SELECT count(*) FROM events") == [(before + 1,)]


async def test_a_field_that_this_release_lacks_is_not_passed_over(shared_replica):
    request = SearchRequest(corpus="firm", query="q").SerializeToString() + b"\xf8\x06\x01"  # Field 111.
    send = shared_replica.channel.unary_stream("/leafscar.v1.SearchService/Search")
    with pytest.raises(grpc.aio.AioRpcError, match="Upgrade the service"):
        await send(request, metadata=[("authorization", f"Bearer {ADMIN_TOKEN}")]).read()


async def test_an_answer_keeps_all_its_citations_and_a_justification_is_not_multiplied(replica):
    pages = Document(text="Clause.\n" * 150, sections=[{"start": 8 * n, "page": n + 1} for n in range(150)])
    await replica.ingest({"long": {"text": pages.text, "sections": pages.sections}})
    for citations, stored in [
        ([{"id": "7", "justification": "x" * 10_000}], 110_000),
        ([{"id": f"7_{n}", "justification": "Why."} for n in range(150)], 600),
    ]:
        run = (await replica.OpenRun(corpus="firm", query="q")).run.name
        await replica.tool("read_document", run, doc_id="7")
        results = (await replica.CloseRun(run=run, answer=citations)).run.results
        assert (len(results), sum(len(result.justification) for result in results)) == (150, stored)


async def test_a_model_s_reply_of_five_million_tokens_is_a_fault_and_is_not_kept(site):
    floods = [
        web.json_response({"choices": [{"token_ids": [1] * 5_000_000}]}),
        web.json_response({"choices": [{"token_ids": [100_000] * 5_000_000}]}),
    ]
    async with (
        ModelServer([answer()], faults=floods[:1]) as model,
        site.serve(model_url=model.url) as replica,
    ):
        await replica.ingest(FIRM)
        run = await replica.search(policy="context-1")
        responses = await replica.events(run.name, "model_responded")
        assert [response.fault for response in responses] == [facts.FAULT_TOO_LONG, facts.FAULT_UNSPECIFIED]
        model.faults = floods[1:]
        with pytest.raises(errors.RunFailed, match="more than 16 MB"):
            await replica.search(policy="context-1")
        assert await replica.problems() == []
    assert site.sql("SELECT max(length(body)) < 20000 FROM contents") == [(True,)]


async def test_a_chat_model_s_endless_reasoning_is_a_fault(site):
    script = ["word " * 500_000 + "<None/>", "<None/>"]
    async with (
        ModelServer(script) as model,
        site.serve(chat_url=model.url, chat_model=model.model) as replica,
    ):
        await replica.ingest(FIRM)
        run = await replica.search(policy="chat")
        responses = await replica.events(run.name, "model_responded")
        assert [response.fault for response in responses] == [facts.FAULT_TOO_LONG, facts.FAULT_UNSPECIFIED]


@pytest.mark.parametrize("policy", ["single-pass", "builtin"])
async def test_a_search_with_no_room_has_results_or_says_that_it_was_cut_short(replica, policy):
    assert (await replica.search("船舶租赁" * 3500, policy)).results
    await replica.ingest({"long": "The vessel is leased by the month. " * 500}, corpus="long")
    for query, window in (("vessel", 1200), ("vessel", 500), ("船舶租赁" * 500, 1200)):
        run = await replica.search(query, policy, "long", budget={"window": window})
        assert run.results or run.cut_short == common.CUT_SHORT_TOKENS


async def test_a_request_that_comes_again_gets_its_first_run_though_its_filter_would_now_be_refused(replica):
    await replica.ingest({"chair": {"text": "A quetzal.", "metadata": {"kind": "bird"}}})
    asked = {"query": "quetzal", "filters": [where("kind", "EQUALS", "bird")]}
    first = await replica.search(**asked, request_id="r")
    opened = (await replica.OpenRun(corpus="firm", **asked, request_id="o")).run
    assert documents_of(first) == ["chair"]
    await replica.EraseDocument(**ERASE)
    again = await replica.search(**asked, request_id="r")
    assert (again.name, again.erased) == (first.name, True)
    assert (await replica.OpenRun(corpus="firm", **asked, request_id="o")).run.name == opened.name
    with pytest.raises(errors.InvalidArgument, match="No document"):
        await replica.search(**asked, request_id="new")
    with pytest.raises(errors.IdReused):
        await replica.search(**asked, top_k=1, request_id="r")
