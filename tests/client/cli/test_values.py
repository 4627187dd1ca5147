"""What is typed is read as it was meant, or refused."""

import random
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafscar.cli.values import parse_duration
from leafscar.client.filters import condition
from leafscar.client.values import as_quotes
from leafscar.errors import InvalidArgument
from leafscar.selectors import parse_filters, parse_metadata, parse_time, parse_value


@pytest.mark.parametrize(
    "text",
    [
        *("1234.10", "1.0", "007", "1e5", "1E5", "1_000", "-0", "+1", ".5", " 5", "5\n", "٣"),
        *("9007199254740993", "9" * 5000, "0.12345678901234567890123", "0." + "0" * 400 + "1"),
        *("NaN", "Infinity", "null", "True", "[1]", '"open', ""),
    ],
    ids=lambda text: text[:20],
)
def test_a_value_stays_text_where_a_number_would_lose_something(text):
    assert parse_value(text) == text


@pytest.mark.parametrize(
    ("text", "value"),
    [("2020", 2020.0), ("-5", -5.0), ("0", 0.0), ("-0.25", -0.25), ("false", False), ('"2020"', "2020")],
)
def test_other_values_take_their_type(text, value):
    assert repr(parse_value(text)) == repr(value)


def test_a_repeated_key_holds_each_value():
    pairs = ["tag=a", "year=2020", "tag=b=c", "year=2020"]
    assert parse_metadata(pairs) == {"tag": ["a", "b=c"], "year": 2020}


@pytest.mark.parametrize(
    ("text", "start", "end"),
    [
        ("2026-03-31", (3, 31), (4, 1)),
        ("20260331", (3, 31), (4, 1)),
        ("2026-W14-2", (3, 31), (4, 1)),
        ("2026-03-31T00:00", (3, 31), (3, 31)),
        ("2026-03-31 09:30+02:00", (3, 31, 7, 30), (3, 31, 7, 30)),
    ],
)
def test_a_bare_date_is_its_whole_day(text, start, end):
    assert parse_time(text) == datetime(2026, *start, tzinfo=UTC)
    assert parse_time(text, end=True) == datetime(2026, *end, tzinfo=UTC)


def test_the_last_day_of_the_calendar_has_an_end():
    assert parse_time("9999-12-31", end=True) == datetime.max.replace(tzinfo=UTC)


@pytest.mark.parametrize(
    "text", ["2026-03", "2026-W14", "2026-03-31+02:00", "31/03/2026", "2026-02-30", "0001-01-01T00:00+05:00"]
)
def test_a_time_that_could_be_misread_is_refused(text):
    with pytest.raises(InvalidArgument, match="is not a time"):
        parse_time(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("year>=2020", ("year", ">=", 2020)),
        ("a.b = two words", ("a.b", "=", "two words")),
        ("code=007", ("code", "=", "007")),
        ('code=="7"', ("code", "=", "7")),
        ("day<2020-01-01", ("day", "<", "2020-01-01")),
        ("open=true", ("open", "=", True)),
        ("matter=1234.10", ("matter", "=", "1234.10")),
        ("matter in 1234.10,1e5,7", ("matter", "in", ["1234.10", "1e5", 7])),
        ("price>=10.50", ("price", ">=", 10.5)),
        ("price<1e5", ("price", "<", 100_000)),
        ("serial>9007199254740993", ("serial", ">", "9007199254740993")),
        ("cell in a[1],b[2]", ("cell", "in", ["a[1]", "b[2]"])),
        ("region in [EU, UK]", ("region", "in", ["EU", "UK"])),
        ('title in "Big" deal,x', ("title", "in", ['"Big" deal', "x"])),
        ("note=made in Wales", ("note", "=", "made in Wales")),
        ("signed in=Wales", ("signed in", "=", "Wales")),
        ('region in EU, "a, b",3', ("region", "in", ["EU", "a, b", 3])),
    ],
)
def test_filters_are_read_as_typed(text, expected):
    assert parse_filters([text]) == [condition(*expected)]


@pytest.mark.parametrize(
    "text", ["", "year", "year!1", "year=>1", "year<>1", "year~1", "=1", "year>=", "year==", "a in []"]
)
def test_a_filter_that_cannot_be_read_is_refused(text):
    with pytest.raises(InvalidArgument):
        parse_filters([text])


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text('ab <>=!,"[]in19e.\\ud8', max_size=16))
def test_any_filter_is_read_or_refused(text):
    try:
        assert parse_filters([text])[0].field
    except InvalidArgument as error:
        assert "filter" in str(error)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("$id=2020", ("$id", "=", "2020")),
        ("$id in 7, true", ("$id", "in", ["7", "true"])),
        ('$id ^= "a b/"', ("$id", "^=", "a b/")),
        ("matter^=12", ("matter", "^=", "12")),
    ],
)
def test_an_id_and_a_prefix_are_always_text(text, meant):
    assert parse_filters([text]) == [condition(*meant)]


def test_a_duration_is_read_as_it_was_written_or_refused():
    dice, seconds = random.Random(18), {"d": 86_400, "h": 3600, "m": 60, "s": 1}
    for _ in range(300):
        parts = {unit: dice.randint(1, 99_999) for unit in dice.sample(sorted(seconds), dice.randint(1, 4))}
        text = "".join(f"{count}{unit}" for unit, count in parts.items())
        assert parse_duration(text).total_seconds() == sum(
            count * seconds[unit] for unit, count in parts.items()
        )
        at = dice.randrange(len(text) + 1)
        with pytest.raises(InvalidArgument):
            parse_duration(text[:at] + dice.choice("-x ,\n٣") + text[at:])
    for text in ("", "0s", "15", "h", "1e9d", "999999d"):
        with pytest.raises(InvalidArgument, match="15m"):
            parse_duration(text)


def test_a_lone_pair_is_one_citation_and_two_ids_are_two():
    assert [(each.chunk_id, each.quote) for each in as_quotes(("4_0", "at noon"))] == [("4_0", "at noon")]
    assert [(each.chunk_id, each.quote) for each in as_quotes(("4_0", "5_1"))] == [("4_0", ""), ("5_1", "")]
