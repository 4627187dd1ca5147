"""Filters on metadata mean the same to BM25, to dense retrieval, to grep and to read."""

from datetime import date, timedelta

import pytest

from leafscar import errors
from leafscar.v1.common_pb2 import Filter
from tests.support.site import Site, documents_of

METADATA = {
    "a": {"year": 2019, "kind": "lease", "signed": "2024-03-01", "tags": ["x", "y"], "party": {"land": "DE"}},
    "b": {"year": 2021.5, "kind": "Lease", "signed": "2024-03-01T23:30:00Z", "tags": ["y"], "open": True},
    "c": {"year": -3, "kind": "loan", "signed": "2024-03-01T23:30:00-05:00", "open": False},
    "d": {},
}
MIXED = {
    "a": {
        "matter": 1234,
        "year": 2019,
        "price": 10.5,
        "open": True,
        "signed": "2024-03-01",
        "due": "2024-03-01",
    },
    "b": {"matter": "1234", "year": "2021", "open": "true", "signed": "1/3/2024", "due": "none"},
    "c": {"matter": "1234.10", "year": 2022, "open": False},
    "d": {"matter": 1234.1, "year": "999"},
}


def where(field, operator, *values):
    filter_ = Filter(field=field, operator=operator if isinstance(operator, int) else f"OPERATOR_{operator}")
    for value in values:
        kind = {str: "string_value", bool: "bool_value"}.get(type(value), "number_value")
        filter_.values.add(**{kind: value})
    return filter_


def with_metadata(metadata):
    @pytest.fixture(scope="module")
    async def serving(postgres, opensearch_url, embedder, tmp_path_factory):
        with Site(postgres, opensearch_url, embedder, tmp_path_factory.mktemp("site")) as site:
            async with site.serve() as replica:
                await replica.ingest(
                    {id_: {"text": "Demurrage.", "metadata": m} for id_, m in metadata.items()}
                )
                yield replica

    return serving


tagged, mixed = with_metadata(METADATA), with_metadata(MIXED)


@pytest.mark.parametrize(
    ("filters", "wanted"),
    [
        ([where("kind", "EQUALS", "lease")], "a"),
        ([where("kind", "IN", "loan", "Lease")], "bc"),
        ([where("year", "LESS", 2019)], "c"),
        ([where("year", "AT_LEAST", -3), where("year", "AT_MOST", 2019)], "ac"),
        ([where("year", "GREATER", 2019)], "b"),
        ([where("signed", "EQUALS", "2024-03-01")], "ab"),
        ([where("signed", "GREATER", "2024-03-01")], "c"),
        ([where("signed", "AT_MOST", "2024-03-01T12:00:00+01:00")], "a"),
        ([where("tags", "EQUALS", "y")], "ab"),
        ([where("party.land", "EQUALS", "DE")], "a"),
        ([where("open", "EQUALS", False)], "c"),
        ([where("kind", "EQUALS", "swap")], ""),
    ],
)
async def test_a_filter_binds_every_tool(tagged, filters, wanted):
    run = (await tagged.OpenRun(corpus="firm", query="q", filters=filters)).run.name
    searched = await tagged.tool("search_corpus", run, query="demurrage")
    assert sorted(documents_of(searched)) == list(wanted)
    ranks = list(range(1, len(wanted) + 1))
    assert sorted(searched.result.lexical_ranks) == sorted(searched.result.dense_ranks) == ranks
    assert documents_of(await tagged.tool("grep_corpus", run, pattern="demurrage")) == list(wanted)
    reads = [await tagged.tool("read_document", run, doc_id=version) for version in "1234"]
    assert [document for read in reads for document in documents_of(read)] == list(wanted)


@pytest.mark.parametrize(
    ("filter_", "words"),
    [
        (where("yaer", "EQUALS", 2019), "has the metadata field 'yaer'"),
        (where("year", "UNSPECIFIED", 2019), "no operator"),
        (where("year", 99, 2019), "no operator"),
        (where("year", "EQUALS", "MMXIX"), "holds numbers, but the filter gives strings"),
        (where("signed", "LESS", "01/03/2024"), "holds dates"),
        (where("year", "LESS", 1, 2), "needs one value"),
        (where("year", "IN"), "needs one value"),
    ],
)
async def test_a_filter_with_a_slip_is_refused(tagged, filter_, words):
    with pytest.raises(errors.InvalidArgument, match=words):
        await tagged.search(filters=[filter_])


@pytest.mark.parametrize(
    ("filter_", "wanted"),
    [
        (where("matter", "EQUALS", "1234"), "ab"),
        (where("matter", "EQUALS", 1234), "ab"),
        (where("matter", "EQUALS", "1234.10"), "c"),
        (where("matter", "EQUALS", 1234.1), "d"),
        (where("matter", "EQUALS", "01234"), ""),
        (where("year", "AT_LEAST", 2020), "bc"),
        (where("year", "LESS", 2021), "ad"),
        (where("price", "EQUALS", "10.50"), "a"),
        (where("open", "EQUALS", True), "ab"),
        (where("open", "EQUALS", "true"), "ab"),
    ],
)
async def test_a_value_is_found_whether_it_was_stored_as_text_or_not(mixed, filter_, wanted):
    searched = await mixed.tool("search_corpus", filters=[filter_], query="demurrage")
    assert sorted(documents_of(searched)) == list(wanted)
    assert all(searched.result.lexical_ranks)
    assert all(searched.result.dense_ranks)


async def test_a_comparison_of_dates_does_not_pass_over_those_written_another_way(mixed):
    with pytest.raises(errors.InvalidArgument, match="not written as YYYY-MM-DD"):
        await mixed.search(filters=[where("signed", "AT_LEAST", "2020-01-01")])
    assert documents_of(await mixed.search(filters=[where("due", "AT_LEAST", "2020-01-01")])) == ["a"]


async def test_the_largest_filters_go_with_the_longest_query(tagged):
    days = [str(date(2024, 3, 1) - timedelta(days=n)) for n in range(1000)]
    for words, filters in ((15, 1), (2000, 20)):
        query = "demurrage " + " ".join(f"w{n}" for n in range(words))
        searched = await tagged.tool(
            "search_corpus", filters=[where("signed", "IN", *days)] * filters, query=query
        )
        assert sorted(documents_of(searched)) == ["a", "b"]
        assert all(searched.result.lexical_ranks)


async def test_a_day_is_found_in_a_field_of_any_name(replica):
    field = 'Signed (on) "day" ~ #1 <é> 😀 \\d|' * 8
    await replica.ingest({"a": {"text": "Demurrage.", "metadata": {field: "2024-03-01T09:00"}}})
    searched = await replica.tool(
        "search_corpus", filters=[where(field, "EQUALS", "2024-03-01")], query="demurrage"
    )
    assert searched.result.lexical_ranks == [1]
