"""Filters on metadata mean the same to BM25, to dense retrieval, to grep and to read."""

from datetime import date, timedelta
from importlib.resources import files

import pytest
from google.protobuf.struct_pb2 import Struct
from hypothesis import given, settings
from hypothesis import strategies as st
from opensearchpy import OpenSearch

from leafscar import errors
from leafscar.corpus.filters import condition_for
from leafscar.ledger.projections.facets import addresses_in, document_facets
from leafscar.v1.common_pb2 import Filter
from tests.support.site import Site, documents_of

METADATA = {
    "a": {"year": 2019, "kind": "lease", "signed": "2024-03-01", "tags": ["x", "y"], "party": {"land": "DE"}},
    "b": {"year": 2021.5, "kind": "Lease", "signed": "2024-03-01T23:30:00Z", "tags": ["y"], "open": True},
    "c": {"year": -3, "kind": "loan", "signed": "2024-03-01T23:30:00-05:00", "open": False},
    "d": {"town": "Ko\u0308ln"},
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
LONG = "😀" * 450
FILED = {
    "in/a.eml": {
        "from": "Sales Desk <Sales@Example.com>",
        "to": f"{'x@example.org, ' * 30}o'neil@example.org",
    },
    "in/b.eml": {"from": '"sales@example.com" <presales@example.com>', "sent": "2024-03-01T09:00"},
    "2024-03-01": {"from": "sales@example.com", "$id": "in/c"},
    "7": {},
    f"{LONG}1": {},
    f"{LONG}2": {},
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


tagged, mixed, filed = map(with_metadata, (METADATA, MIXED, FILED))


@pytest.mark.parametrize(
    ("filters", "wanted"),
    [
        ([where("kind", "EQUALS", "lease")], "a"),
        ([where("kind", "IN", "loan", "Lease")], "bc"),
        ([where("year", "LESS", 2019)], "c"),
        ([where("year", "AT_LEAST", -3), where("year", "AT_MOST", 2019)], "ac"),
        ([where("year", "GREATER", 2019)], "b"),
        ([where("signed", "EQUALS", "2024-03-01")], "abc"),
        ([where("signed", "EQUALS", "2024-03-02")], "c"),
        ([where("signed", "AT_MOST", "2024-03-01")], "abc"),
        ([where("signed", "GREATER", "2024-03-01")], "c"),
        ([where("signed", "AT_MOST", "2024-03-01T12:00:00+01:00")], "a"),
        ([where("tags", "EQUALS", "y")], "ab"),
        ([where("party.land", "EQUALS", "DE")], "a"),
        ([where("open", "EQUALS", False)], "c"),
        ([where("kind", "EQUALS", "swap")], ""),
        ([where("kind", "IS_NOT", "lease")], "bcd"),
        ([where("tags", "IS_NOT", "x", "z"), where("$id", "IS_NOT", "d")], "bc"),
        ([where("signed", "IS_NOT", "2024-03-01")], "d"),
        ([where("town", "EQUALS", "Köln")], "d"),
        ([where("town", "STARTS_WITH", "Kö")], "d"),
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
        (where("id", "EQUALS", "a"), r"name the field \$id"),
        (where("$id", "LESS", "a"), "takes an id, several ids, or a prefix"),
        (where("$id", "STARTS_WITH", ""), "not an empty one"),
        (where("kind", "STARTS_WITH", 1), "must be a string"),
        (where("kind", "STARTS_WITH", "x" * 201), "at most 200 characters"),
        (where("year", "STARTS_WITH", "20"), "holds numbers, which have no prefixes"),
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
    for words, values, filters in ((15, 1000, 2), (2000, 100, 20)):
        query = "demurrage " + " ".join(f"w{n}" for n in range(words))
        searched = await tagged.tool(
            "search_corpus", filters=[where("signed", "IN", *days[:values])] * filters, query=query
        )
        assert sorted(documents_of(searched)) == ["a", "b", "c"]
        assert all(searched.result.lexical_ranks)


async def test_a_long_list_matches_any_text_and_too_many_values_are_refused(replica):
    odd = 'a "b", {c} \\ NULL é'
    await replica.ingest({id_: {"text": "Demurrage.", "metadata": {"tag": id_}} for id_ in (odd, "other")})
    many = where("tag", "IN", odd, *(f"tag {n}" for n in range(999)))
    assert documents_of(await replica.search("Demurrage", filters=[many] * 2)) == [odd]
    with pytest.raises(errors.InvalidArgument, match="`filters` has 3,000 values"):
        await replica.search(filters=[many] * 3)


async def test_a_day_is_found_in_a_field_of_any_name(replica):
    field = 'Signed (on) "day" ~ #1 <é> 😀 \\d|' * 8
    await replica.ingest({"a": {"text": "Demurrage.", "metadata": {field: "2024-03-01T09:00"}}})
    searched = await replica.tool(
        "search_corpus", filters=[where(field, "EQUALS", "2024-03-01")], query="demurrage"
    )
    assert searched.result.lexical_ranks == [1]


@pytest.mark.parametrize(
    ("filter_", "wanted"),
    [
        (where("$id", "EQUALS", "in/a.eml"), ["in/a.eml"]),
        (where("$id", "IN", "2024-03-01", 7, "in/", LONG, f"{LONG}2"), ["2024-03-01", "7", f"{LONG}2"]),
        (where("$id", "EQUALS", "2024-03-01T00:00"), []),
        (where("$id", "STARTS_WITH", "in/"), ["in/a.eml", "in/b.eml"]),
        (where("$id", "STARTS_WITH", LONG), [f"{LONG}1", f"{LONG}2"]),
        (where("from", "EQUALS", "SALES@example.com"), ["2024-03-01", "in/a.eml"]),
        (where("to", "IN", "o'neil@example.org", "a@example.org"), ["in/a.eml"]),
        (where("to", "EQUALS", "neil@example.org"), []),
        (where("from", "STARTS_WITH", "Sales D"), ["in/a.eml"]),
        (where("from", "STARTS_WITH", "presales@"), ["in/b.eml"]),
        (where("sent", "STARTS_WITH", "2024-03"), ["in/b.eml"]),
    ],
)
async def test_ids_prefixes_and_mail_addresses(filed, filter_, wanted):
    searched = await filed.tool("search_corpus", filters=[filter_], query="demurrage")
    assert sorted(documents_of(searched)) == wanted
    assert all([*searched.result.lexical_ranks, *searched.result.dense_ranks])


async def test_a_result_has_only_the_metadata_that_it_was_given(filed):
    run = await filed.search("demurrage", filters=[where("$id", "IN", "in/a.eml", "7", f"{LONG}1")])
    assert [dict(r.metadata) for r in run.results if r.HasField("metadata")] == [FILED["in/a.eml"]]


async def test_bm25_finds_by_id_and_address_once_an_index_of_the_first_release_is_replaced(site):
    others = {f"other-{n}": "Demurrage, demurrage." for n in range(60)}
    mail = {"text": "Demurrage is one of many things here.", "metadata": FILED["in/a.eml"]}
    async with site.serve() as replica:
        await replica.ingest(others | {"mail": mail})
    before = site.index_of("firm")
    site.sql("UPDATE search_indexes SET generation = 'early'")
    site.sql(files("leafscar.migrations").joinpath("versions/r0010_commits/2_early_corpora.sql").read_text())
    async with site.serve() as replica:
        for filter_ in (where("$id", "STARTS_WITH", "ma"), where("from", "EQUALS", "sales@example.com")):
            searched = await replica.tool("search_corpus", filters=[filter_], query="demurrage")
            assert (documents_of(searched), searched.result.lexical_ranks) == (["mail"], [1])
        with OpenSearch(site.opensearch_url) as opensearch:
            assert (
                list(opensearch.indices.get(index=f"{before.partition('v3.')[0]}*"))
                == [site.index_of("firm")]
                != [before]
            )


async def test_stored_moments_gain_their_days_as_written(site):
    async with site.serve() as replica:
        await replica.ingest({id_: {"text": "Demurrage.", "metadata": m} for id_, m in METADATA.items()})
    wanted = site.sql(query := "SELECT facets FROM versions ORDER BY version")
    site.sql("UPDATE versions SET facets = array_remove(facets, 'signed' || chr(31) || 'w2024-03-01')")
    assert site.sql(query) != wanted
    site.sql(
        files("leafscar.migrations").joinpath("versions/r0012_glossaries/2_written_days.sql").read_text()
    )
    assert site.sql(query) == wanted


IDS = st.builds(
    lambda length, tail: "a" * length + tail,
    st.sampled_from([0, 197, 200, 398]),
    st.text("ab:\ud7ff\ue000\U0010ffff", min_size=1, max_size=4),
)


@settings(derandomize=True, max_examples=500, deadline=None)
@given(IDS, IDS)
def test_the_facets_of_an_id_tell_what_it_equals_and_starts_with(id_, text):
    facets = document_facets(id_, Struct())
    [term, *_] = condition_for(where("$id", "EQUALS", text)).terms
    [(low, high), *_] = condition_for(where("$id", "STARTS_WITH", text)).ranges
    assert (term in facets) == (id_ == text)
    assert any(low <= facet < high for facet in facets) == id_.startswith(text)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.from_regex(r"[a-zé][a-z.+'-]{0,5}@[a-z]{1,4}\.[a-z]{2}", fullmatch=True), max_size=4),
    st.sampled_from(["{}", "<{}>", "'{}'", "Ann Lee <{}>", '"Lee, a@b.cd" <{}>', "{} (Ann)", "mailto:{}."]),
    st.sampled_from([",", ", ", "; "]),
)
def test_every_recipient_is_found_and_no_display_name(addresses, form, separator):
    assert addresses_in(separator.join(map(form.format, addresses))) == addresses
