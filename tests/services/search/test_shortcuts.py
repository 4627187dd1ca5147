"""A quick search overlaps its steps. Each check still decides."""

import asyncio

import psycopg
import pytest

from leafscar.errors import PermissionDenied, Unauthenticated
from tests.support.site import documents_of, eventually

ASKED = {"corpus": "firm", "query": "vessel lease", "policy": "single-pass"}


@pytest.mark.parametrize("end", ["DELETE FROM api_keys", "UPDATE api_keys SET expires = now()"])
async def test_a_key_that_has_just_searched_stops_at_once(site, replica, end):
    app = await replica.user("app", "search")
    assert (await app.RunSearch(**ASKED)).run.results
    with pytest.raises(Unauthenticated):
        await app.with_token(app.token[:-3] + "zzz").RunSearch(**ASKED)
    site.sql(end)
    for search in (app.RunSearch, app.Search):
        with pytest.raises(Unauthenticated):
            await search(**ASKED)
    assert site.sql("SELECT count(*) FROM runs") == [(1,)]


async def test_a_role_that_is_revoked_during_the_last_commit_withholds_the_results(site, replica):
    app = await replica.user("app", "search")
    site.sql("""CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NEW; END';
                CREATE TRIGGER stall BEFORE UPDATE OF state ON runs FOR EACH ROW EXECUTE FUNCTION stall()""")
    with psycopg.connect(site.url) as holder:
        holder.execute("SELECT pg_advisory_xact_lock(7)")
        searching = asyncio.create_task(app.RunSearch(**ASKED))
        await eventually(lambda: site.sql("SELECT FROM pg_locks WHERE objid = 7 AND NOT granted"))
        assert not (await asyncio.wait([searching], timeout=0.3))[0]
        site.sql("DELETE FROM grants")
    with pytest.raises(PermissionDenied):
        await searching
    assert site.sql("SELECT state FROM runs") == [("completed",)]


async def test_one_reply_and_a_stream_give_the_same_run(replica):
    await replica.ingest({"secret": {"text": "The vessel lease is void.", "readers": ["board"]}})
    ines = replica.acting_for("ines")
    whole, streamed = (await ines.RunSearch(**ASKED, request_id="a")).run, await ines.search(request_id="a")
    assert whole == streamed == (await ines.RunSearch(**ASKED, request_id="a")).run
    assert "cap" in documents_of(whole) and "secret" not in documents_of(whole)
