"""Answers that cite a version which has since been replaced, deleted or erased."""

from typing import Any

from sqlalchemy import Select, any_, false, literal, select, true, tuple_

from leafscar.corpus.catalog import Corpus
from leafscar.corpus.documents import Documents
from leafscar.errors import InvalidArgument
from leafscar.ledger.postgres.statements import ONE, compiled
from leafscar.ledger.projections.tables import TEXTS, callers, citations, corpora, runs, user_named, versions
from leafscar.v1.audit_pb2 import StaleAnswer


def place_of(answer: StaleAnswer) -> str:
    return f"{answer.version} {answer.run} {answer.number}"


async def page(documents: Documents, corpus: Corpus | None, after: str, limit: int) -> list[StaleAnswer]:
    """By version. `after` is the `place_of` the last that was listed."""
    database = documents.ledger.database
    deleted = [id_ for (id_,) in await database.rows("SELECT id FROM corpora WHERE deleted")]
    found = await database.rows(*compiled(_query(corpus, deleted, _place(after), limit)))
    described = await documents.numbered({version for version, *_ in found})
    return [
        StaleAnswer(
            run=run,
            number=seq,
            create_time=created,
            corpus=corpus_name,
            caller=caller,
            user=user,
            document_id=described[version].id,
            version=version,
            change=_change(erased=described[version].erased, current=current),
            current_version=current,
        )
        for version, run, seq, created, corpus_name, caller, user, current in found
    ]


def _change(*, erased: bool, current: int | None) -> StaleAnswer.Change.ValueType:
    return (
        StaleAnswer.CHANGE_ERASED
        if erased
        else StaleAnswer.CHANGE_REPLACED
        if current
        else StaleAnswer.CHANGE_DELETED
    )


def _place(token: str) -> tuple[int, str, int]:
    try:
        version, run, seq = (token or "0  0").split(" ")
        return min(int(version), 2**31 - 1), run, min(int(seq), 2**31 - 1)
    except ValueError:
        raise InvalidArgument("That is not a page token of this list.") from None


def _query(
    corpus: Corpus | None, deleted: list[str], after: tuple[int, str, int], limit: int
) -> Select[*tuple[Any, ...]]:
    """It starts from the versions that have ended, so the answers that are still good cost nothing.

    All those of the `deleted` corpora have.
    """
    withdrawn = versions.c.corpus == any_(literal(deleted, TEXTS)) if deleted else false()
    key = citations.c.version, citations.c.run, citations.c.seq
    ended = (
        select(versions.c.version, versions.c.corpus, versions.c.document_key)
        .where(versions.c.valid_to.is_not(None) | withdrawn, versions.c.version >= after[0])
        .where(versions.c.corpus == corpus.id if corpus else true())
        .order_by(versions.c.version)
        .subquery()
    )
    citing = (
        select(citations)
        .where(citations.c.version == ended.c.version, tuple_(*key) > tuple_(*after))
        .order_by(*key)
        .limit(limit)
        .lateral()
    )
    stale = (
        select(citing, ended.c.corpus, ended.c.document_key)
        .join_from(ended, citing, true())
        .order_by(ended.c.version, citing.c.run, citing.c.seq)
        .limit(limit)
        .subquery()
    )
    run = select(runs.c.actor, runs.c.user_id).filter_by(name=stale.c.run).limit(ONE).lateral()
    return (
        select(
            stale.c.version,
            stale.c.run,
            stale.c.seq,
            stale.c.created,
            select(corpora.c.name).filter_by(id=stale.c.corpus).scalar_subquery(),
            select(callers.c.name).filter_by(actor=run.c.actor).scalar_subquery(),
            user_named(run.c.user_id),
            select(versions.c.version)
            .filter_by(document_key=stale.c.document_key, valid_to=None)
            .where(~withdrawn)
            .scalar_subquery(),
        )
        .join_from(stale, run, true())
        .order_by(stale.c.version, stale.c.run, stale.c.seq)
    )
