"""Labels and filters, as people type them at any door."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafscar.client.filters import condition
from leafscar.errors import InvalidArgument
from leafscar.selectors import parse_filters, parse_labels, written_label

PARTS = st.text(' ,="<>\\ain\né', min_size=1, max_size=6)


@settings(derandomize=True, max_examples=500)
@given(st.dictionaries(PARTS, PARTS, max_size=3))
def test_any_labels_can_be_written_in_one_field_or_in_several(labels):
    written = [written_label(label) for label in labels.items()]
    assert parse_labels(written) == labels
    assert not labels or parse_labels([", ".join(written)]) == labels


@pytest.mark.parametrize(
    ("typed", "labels"),
    [
        ("client=Smith, Jones", {"client": "Smith, Jones"}),
        ("client=Smith, Jones, matter = 17,", {"client": "Smith, Jones", "matter": "17"}),
        ('size=3", kind=pipe', {"size": '3"', "kind": "pipe"}),
        ('note="a, b=c"', {"note": "a, b=c"}),
    ],
)
def test_a_comma_divides_only_before_another_label(typed, labels):
    assert parse_labels([typed]) == labels


@pytest.mark.parametrize("typed", ["", "matter", "a=", "a=1, a=2", 'a="b', 'a="b"c', 'a="\\ud800"'])
def test_a_label_in_doubt_is_refused(typed):
    with pytest.raises(InvalidArgument):
        parse_labels([typed])


def test_several_filters_in_one_field():
    assert parse_filters(['region in EU,"UK, NI", year>=2020, $id^=a/, kind in [a, b]']) == [
        condition("region", "in", ["EU", "UK, NI"]),
        condition("year", ">=", 2020),
        condition("$id", "^=", "a/"),
        condition("kind", "in", ["a", "b"]),
    ]
