"""A page of runs in three queries: the table `runs`, each run's first and last event, and the counts between."""

from collections.abc import Iterable
from contextlib import aclosing
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, func, select, tuple_

from leafscar.audit.counts import Counts, counts_of
from leafscar.corpus.documents import Documents
from leafscar.errors import LedgerBroken
from leafscar.harness import state
from leafscar.harness.fold import ENDINGS
from leafscar.ledger import Keyring, Ledger, Sealer, stored
from leafscar.ledger.postgres import compiled
from leafscar.ledger.projections.tables import callers, corpora, runs, user_named
from leafscar.record.format import Broken, NotYet
from leafscar.record.summary import summarise
from leafscar.v1.common_pb2 import RunState
from leafscar.v1.search_pb2 import Run, ShownDocument


class _RunRow(NamedTuple):
    """A run as the read tables describe it."""

    name: str
    state: str
    policy: str
    corpus: str
    caller: str
    user: str | None
    created: datetime
    ended: datetime | None
    parent: str | None
    erased: str | None


async def page(
    ledger: Ledger,
    sealer: Sealer,
    filters: Iterable[ColumnElement[bool]],
    before: str,
    limit: int,
    *,
    with_documents: bool = False,
) -> list[Run]:
    """The runs that pass these filters on the table `runs`, newest first, starting after the run named `before`.

    A run that was tampered with, or cannot be read here, is listed as such and does not fail the page.
    """
    query = compiled(_with_names(_newest(filters, before).limit(limit)))
    chosen = list(map(_RunRow._make, await ledger.database.rows(*query)))
    listed: list[Run] = []
    sound, last_seqs, is_sealed = [], {}, True
    async with aclosing(stored.ends_of(ledger.database, [each.name for each in chosen])) as all_ends:
        async for ends in all_ends:
            row = chosen[len(listed)]
            try:
                run = _from_events(ledger.keys, row, ends)
            except NotYet as unreadable:
                run = _from_tables(row, unreadable)
            except LedgerBroken as broken:
                listed.append(Run(name=row.name, failure_message=str(broken)))
                continue
            listed.append(run)
            sound.append((run, row))
            last_seqs[row.name] = ends.last.seq if ends.last else 0
            is_sealed &= ends.is_sealed
    if not is_sealed:
        await sealer.seal()
    # Counting stops at the last event that was read, so a run that has moved on is still shown at one moment.
    counts = await counts_of(ledger.database, last_seqs)
    for run, row in sound:
        _add_counts(run, counts[row.name], redacted=bool(row.erased))
        if with_documents:
            run.documents.extend(_shown(counts[row.name].seen, [result.chunk_id for result in run.results]))
        run.ClearField("results")
    if shown := [each for run in listed for each in run.documents]:
        described = await Documents(ledger).numbered({each.version for each in shown})
        for each in shown:
            each.document_id = described[each.version].id
    return listed


def _shown(seen: Iterable[str], results: Iterable[str]) -> list[ShownDocument]:
    """The shown documents. Those that were returned come first, in their order."""
    returned = dict.fromkeys(map(state.version_of, results))
    others = sorted(set(map(state.version_of, seen)).difference(returned))
    return [ShownDocument(version=version, returned=version in returned) for version in (*returned, *others)]


def _from_events(keys: Keyring, row: _RunRow, ends: stored.Ends) -> Run:
    if not (ends.first and ends.last):
        raise Broken(row.name, 1, "the event is missing")
    start, latest = ends.first.open(keys), ends.last.open(keys)
    end = latest if latest.WhichOneof("fact") in ENDINGS else None
    run = summarise(state.Run(start, end=end, erased=start.erased or latest.erased))
    run.corpus, run.caller, run.user = row.corpus, row.caller, row.user or ""
    return run


def _from_tables(row: _RunRow, unreadable: NotYet) -> Run:
    run = Run(
        name=row.name,
        state=RunState.Value(f"RUN_STATE_{row.state.upper()}"),
        policy=row.policy,
        corpus=row.corpus,
        caller=row.caller,
        user=row.user or "",
        parent=row.parent or "",
        erased=bool(row.erased),
        failure_message=str(unreadable),
    )
    run.create_time.FromDatetime(row.created)
    if row.ended:
        run.end_time.FromDatetime(row.ended)
    return run


def _add_counts(run: Run, counts: Counts, *, redacted: bool) -> None:
    run.turns, run.chunks_seen, run.chunks_pruned = counts.turns, len(counts.seen), counts.pruned
    run.usage.MergeFrom(counts.usage)  # A run that fuses rollouts counts none, and keeps their sum.
    run.erased |= redacted and counts.redactable


def _newest(filters: Iterable[ColumnElement[bool]], before: str) -> Select[*tuple[Any, ...]]:
    query = select(runs).where(*filters).order_by(runs.c.created.desc(), runs.c.name.desc())
    if before:
        mark = runs.alias()
        place = select(mark.c.created, mark.c.name).filter_by(name=before).scalar_subquery()
        query = query.where(tuple_(runs.c.created, runs.c.name) < place)
    return query


def _with_names(chosen: Select[*tuple[Any, ...]]) -> Select[*tuple[Any, ...]]:
    """The columns of `_RunRow`."""
    run = chosen.subquery()
    corpus = select(corpora.c.name).filter_by(id=run.c.corpus).scalar_subquery()
    caller = select(callers.c.name).filter_by(actor=run.c.actor).scalar_subquery()
    return select(
        run.c.name,
        run.c.state,
        run.c.policy,
        func.coalesce(corpus, run.c.corpus),
        func.coalesce(caller, run.c.actor),
        user_named(run.c.user_id),
        run.c.created,
        run.c.ended,
        func.coalesce(run.c.fork_of, run.c.rollout_of),
        run.c.erased,
    ).order_by(run.c.created.desc(), run.c.name.desc())
