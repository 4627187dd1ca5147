"""A run or an event as the API shows it, with what the record itself does not hold."""

from collections.abc import Sequence

from sqlalchemy import any_, bindparam, cast, func, literal, select, true

from leafscar.harness.state import Run, version_of
from leafscar.ledger.postgres.database import Connection, int_array, rows
from leafscar.ledger.postgres.statements import ONE, Template, compiled
from leafscar.ledger.projections import Change
from leafscar.ledger.projections.tables import INTEGERS, TEXTS, callers, corpora, users, versions
from leafscar.ledger.store import Ledger, Row
from leafscar.ledger.tables import at, contents, events, stored_events
from leafscar.record import answers
from leafscar.record.summary import summarise
from leafscar.v1 import search_pb2
from leafscar.v1.events_pb2 import Event


def _names_and_documents() -> Template:
    """Each row has the three names, then the event that added a version with more facets than its id's, if any."""
    names = select(
        select(corpora.c.name).where(corpora.c.id == bindparam("corpus")).label("corpus"),
        select(callers.c.name).where(callers.c.actor == bindparam("actor")).label("caller"),
        select(users.c.name).where(users.c.id == bindparam("user")).label("user_name"),
    ).subquery()
    added = (
        stored_events.where(
            at(events, versions.c.corpus, versions.c.valid_from), contents.c.body.is_not(None)
        )
        .limit(ONE)
        .lateral()
    )
    # Behind a subquery the list's length is hidden from Postgres, which then keeps one plan for all.
    wanted = cast(select(bindparam("versions", type_=INTEGERS)).scalar_subquery(), INTEGERS)
    documents = (
        select(added)
        .join_from(versions, added, true())
        .where(versions.c.version == any_(wanted), func.cardinality(versions.c.facets) > ONE)
        .subquery()
    )
    return Template(select(names, documents).outerjoin_from(names, documents, true()))


_look_up = _names_and_documents()


async def describe(ledger: Ledger, run: Run, check: Change | None = None) -> search_pb2.Run:
    """The summary, with the names of its corpus, caller and user, and its results' metadata.

    `check` is a query of one row that may raise. It goes in the same round trip.
    """
    summary = summarise(run)
    results = [result for result in summary.results if not result.withheld]
    wanted = [version_of(result.chunk_id) for result in results]
    query, parameters = _look_up(
        corpus=summary.corpus, actor=summary.caller, user=summary.user, versions=int_array(wanted)
    )
    if check:
        query = f"WITH checked AS MATERIALIZED ({check[0]}) SELECT found.* FROM checked, ({query}) found"
        parameters = [*check[1], *parameters]
    found = await ledger.database.rows(query, parameters)
    corpus, caller, user, *_ = found[0]
    summary.user = user or summary.user
    summary.corpus, summary.caller = corpus or summary.corpus, caller or summary.caller
    documents = (Row(*row).open(ledger.keys).document_added for _, _, _, *row in found if row[0])
    metadata = {added.version: added.content.metadata for added in documents if added.content.metadata}
    for result, version in zip(results, wanted, strict=True):
        if version in metadata:
            result.metadata.CopyFrom(metadata[version])
    return summary


async def with_answers(ledger: Ledger, summary: search_pb2.Run) -> search_pb2.Run:
    async with ledger.database.connection() as connection:
        recorded = await ledger.events(connection, answers.stream_of(summary.name))
    summary.answers.extend(map(answers.summarise, recorded))
    return summary


async def name_actors(connection: Connection, read: Sequence[Event]) -> None:
    """Sets each event's `actor_name`, where its caller has one."""
    actors = literal(list({event.actor for event in read}), TEXTS)
    query = select(callers.c.actor, callers.c.name).where(callers.c.actor == any_(actors))
    names: dict[str, str] = dict(await rows(connection, *compiled(query)))
    for event in read:
        event.actor_name = names.get(event.actor, "")
