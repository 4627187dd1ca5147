"""A page of runs in three queries: the table `runs`, each run's first and last event, and the counts between."""

from collections.abc import Iterable
from contextlib import aclosing

from sqlalchemy import ColumnElement, case, func, select, tuple_

from leafscar.audit.counts import Counts, counts_of
from leafscar.corpus.documents import Documents
from leafscar.errors import LedgerBroken
from leafscar.governance.access.reading import EVERYTHING
from leafscar.harness import state
from leafscar.harness.fold import ENDINGS
from leafscar.ledger import Keyring, Ledger, Sealer, stored
from leafscar.ledger.postgres import compiled
from leafscar.ledger.projections.tables import (
    callers,
    corpora,
    has_unsupported_answer,
    rating_of,
    runs,
    user_named,
)
from leafscar.record.format import Broken, NotYet
from leafscar.record.summary import name_corpora, summarise
from leafscar.v1.common_pb2 import RUN_STATE_RUNNING, RunState
from leafscar.v1.search_pb2 import Run, ShownDocument

_STATES = {name.removeprefix("RUN_STATE_").lower(): number for name, number in RunState.items()}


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
    chosen = await _from_tables(ledger, filters, before, limit)
    listed: list[Run] = []
    sound, last_seqs, is_sealed = [], {}, True
    async with aclosing(stored.ends_of(ledger.database, [each.name for each in chosen])) as all_ends:
        async for ends in all_ends:
            row = chosen[len(listed)]
            try:
                run = _from_events(ledger.keys, row, ends)
            except NotYet as unreadable:
                run, row.failure_message = row, str(unreadable)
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
    counts = await counts_of(ledger, last_seqs)
    for run, row in sound:
        is_explained = row.erased or not run.erased
        _add_counts(run, counts[row.name], redacted=row.erased)
        if with_documents:
            run.documents.extend(_shown(counts[row.name].seen, [result.chunk_id for result in run.results]))
        run.ClearField("results")
        if not is_explained:
            await _check_erased(ledger, run)
    if several := [run for run in listed if len(run.corpora) > 1]:
        names: dict[str, str] = dict(await ledger.database.rows("SELECT id, name FROM corpora"))
        for run in several:
            name_corpora(run, names)
    if shown := [each for run in listed for each in run.documents]:
        described = await Documents(ledger).numbered({each.version for each in shown})
        for each in shown:
            each.document_id = described[each.version].id
    return listed


async def _check_erased(ledger: Ledger, run: Run) -> None:
    """For a run that lacks text which its row did not: it was erased a moment ago, or tampered with."""
    try:
        await EVERYTHING.read_run(ledger, run.name)
    except LedgerBroken as broken:
        run.CopyFrom(Run(name=run.name, failure_message=str(broken)))


def _shown(seen: Iterable[str], results: Iterable[str]) -> list[ShownDocument]:
    """The shown documents. Those that were returned come first, in their order."""
    returned = dict.fromkeys(map(state.version_of, results))
    others = sorted(set(map(state.version_of, seen)).difference(returned))
    return [ShownDocument(version=version, returned=version in returned) for version in (*returned, *others)]


def _from_events(keys: Keyring, row: Run, ends: stored.Ends) -> Run:
    if not (ends.first and ends.last):
        raise Broken(row.name, 1, "the event is missing")
    start, latest = ends.first.open(keys), ends.last.open(keys)
    end = latest if latest.WhichOneof("fact") in ENDINGS else None
    if not end and row.state != RUN_STATE_RUNNING:  # The row was read first, so the run had ended by then.
        raise Broken(row.name, latest.seq + 1, "the event was deleted")
    run = summarise(state.Run(start, end=end, erased=start.erased or latest.erased))
    run.corpus, run.corpora[0], run.caller, run.user = row.corpus, row.corpus, row.caller, row.user
    run.unsupported, run.rating, run.conversation = row.unsupported, row.rating, row.conversation
    return run


async def _from_tables(
    ledger: Ledger, filters: Iterable[ColumnElement[bool]], before: str, limit: int
) -> list[Run]:
    """The page as the read tables have it. That is all that is shown of a run whose events cannot be read here."""
    chosen = select(runs).where(*filters).order_by(runs.c.created.desc(), runs.c.name.desc())
    if before:
        mark = runs.alias()
        place = select(mark.c.created, mark.c.name).filter_by(name=before).scalar_subquery()
        chosen = chosen.where(tuple_(runs.c.created, runs.c.name) < place)
    run, later = chosen.limit(limit).subquery().c, runs.alias()
    fields = {
        "name": run.name,
        "state": case(_STATES, value=run.state, else_=0),
        "policy": run.policy,
        "corpus": func.coalesce(
            select(corpora.c.name).filter_by(id=run.corpus).scalar_subquery(), run.corpus
        ),
        "caller": func.coalesce(
            select(callers.c.name).filter_by(actor=run.actor).scalar_subquery(), run.actor
        ),
        "user": user_named(run.user_id),
        "create_time": run.created,
        "end_time": run.ended,
        "parent": func.coalesce(run.fork_of, run.rollout_of, run.repeats),
        "backtest": run.backtest,
        "erased": run.erased.is_not(None),
        "unsupported": has_unsupported_answer(run.name),
        "rating": rating_of(run.name),
        "conversation": func.coalesce(
            run.conversation,
            select(later.c.conversation).filter_by(conversation=run.name).limit(1).scalar_subquery(),
        ),
    }
    query = select(*fields.values()).order_by(run.created.desc(), run.name.desc())
    found = (dict(zip(fields, row, strict=True)) for row in await ledger.database.rows(*compiled(query)))
    return [Run(**each, corpora=[each["corpus"]]) for each in found]


def _add_counts(run: Run, counts: Counts, *, redacted: bool) -> None:
    run.turns, run.chunks_seen, run.chunks_pruned = counts.turns, len(counts.seen), counts.pruned
    run.usage.MergeFrom(counts.usage)  # A run that fuses rollouts counts none, and keeps their sum.
    run.erased |= redacted and counts.redactable
