"""Resolves selectors to runs and documents, for listings, packages, holds and disposal.

A hold on a name must not miss another spelling of it, so matching ignores case and Unicode form.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC

from sqlalchemy import ColumnElement, Select, any_, func, literal, select

from leafscar.corpus.catalog import Corpus
from leafscar.corpus.documents import document_key
from leafscar.corpus.filters import EQUALITIES, ID_FIELD, Condition, condition_for
from leafscar.corpus.scope import predicate_for
from leafscar.errors import InvalidArgument
from leafscar.governance.access.permissions import ROOT
from leafscar.governance.access.reading import EVERYTHING, Reader
from leafscar.ledger import Ledger
from leafscar.ledger.postgres import Connection, rows
from leafscar.ledger.projections.facets import field_facet, id_facet
from leafscar.ledger.projections.spelling import caseless, labels_of, words_of
from leafscar.ledger.projections.tables import (
    INTEGERS,
    IS_LIVE,
    TEXTS,
    callers,
    exposures,
    governed_by,
    has_unsupported_answer,
    rating_of,
    ratings,
    runs,
    users,
    versions,
)
from leafscar.v1.common_pb2 import OPERATOR_STARTS_WITH, DocumentSelector, Filter, RunSelector, RunState

_FACETS = "SELECT DISTINCT f FROM versions, unnest(facets) AS f WHERE corpus = %s AND starts_with(f, %s)"
_CALLER = re.compile(f"(key|oidc|cert):.+|{ROOT}")


def run_conditions(
    ledger: Ledger, corpus: Corpus | None, selector: RunSelector, reader: Reader = EVERYTHING
) -> list[ColumnElement[bool]]:
    """Conditions on the table `runs`. A document condition reads `exposures`, so let the sealer catch up first.

    Words and labels select only among the runs whose text is open to the reader.
    """
    if not all(text.strip() for text in (*selector.users, *selector.labels, *selector.labels.values())):
        raise InvalidArgument("A user's name, or a label's key or value, is empty, so no run could match.")
    if (
        selector.HasField("since")
        and selector.HasField("until")
        and selector.since.ToDatetime() >= selector.until.ToDatetime()
    ):
        raise InvalidArgument("The period ends before it begins, so no run could match.", field="until")
    if selector.caller and not _CALLER.fullmatch(caseless(selector.caller)):
        raise InvalidArgument(
            "A caller is key:NAME, oidc:SUBJECT, cert:COMMON NAME or admin, so no run could match."
        )
    is_open = [reader.may_open_run()] if selector.words or selector.labels else []
    return [*_run_conditions(ledger, corpus, selector), *is_open]


async def passed_over(ledger: Ledger, corpus: Corpus | None, selector: RunSelector, reader: Reader) -> int:
    """How many runs might match, but for words or labels that are closed to the reader."""
    if not (selector.words or selector.labels):
        return 0
    rest = RunSelector(
        **{key.name: given for key, given in selector.ListFields() if key.name not in ("words", "labels")}
    )
    return await reader.count_closed(ledger.database, *_run_conditions(ledger, corpus, rest))


def were_shown(wanted: Select[int]) -> ColumnElement[bool]:
    """A condition on `runs`: the run was shown any of these versions, or fuses a rollout that was."""
    shown = exposures.c.shown.overlap(func.array(wanted.scalar_subquery(), type_=INTEGERS))
    saw, rollouts = select(exposures.c.run).where(shown), runs.alias()
    return runs.c.name.in_(saw.union(select(rollouts.c.rollout_of).where(rollouts.c.name.in_(saw))))


def turns_of(run: str) -> ColumnElement[bool]:
    """A condition on `runs`: the run is a turn of this run's conversation, and no fork, rollout or test."""
    named = runs.alias()
    first = func.coalesce(select(named.c.conversation).filter_by(name=run).scalar_subquery(), run)
    is_turn = runs.c.fork_of.is_(None) & runs.c.rollout_of.is_(None) & IS_LIVE
    return (runs.c.name == first) | ((runs.c.conversation == first) & is_turn)


async def document_keys(
    ledger: Ledger, connection: Connection, corpus: Corpus, selector: DocumentSelector
) -> set[str]:
    """The documents of which any version matches, whatever its readers."""
    met, parameters = predicate_for(
        [await _in_any_case(connection, corpus, each) for each in selector.filters]
    )
    keys = [document_key(ledger.keys, corpus, id_) for id_ in selector.ids]
    query = f"""SELECT DISTINCT document_key FROM versions d
                WHERE corpus = %(corpus)s AND {"document_key = ANY (%(keys)s)" if keys else "true"} AND {met}"""
    found = await rows(connection, query.encode(), parameters | {"corpus": corpus.id, "keys": keys})
    return {key for (key,) in found}


def _run_conditions(
    ledger: Ledger, corpus: Corpus | None, selector: RunSelector
) -> Iterator[ColumnElement[bool]]:
    if corpus:
        yield governed_by(corpus.id)
    if selector.backtest:
        yield runs.c.backtest == selector.backtest
    elif not selector.runs:
        yield IS_LIVE
    if selector.caller:
        yield _called_by([caseless(selector.caller)])
    if selector.users:
        given = set(map(caseless, selector.users))
        people = given | {name.removeprefix("oidc:") for name in given}
        names = literal(sorted(people), TEXTS)
        # A pseudonym also selects, because a listing shows only that once the name is erased.
        pseudonyms = select(users.c.id).where((users.c.caseless == any_(names)) | (users.c.id == any_(names)))
        through_an_app = runs.c.user_id == any_(func.array(pseudonyms.scalar_subquery()))
        yield through_an_app | _called_by(given | {f"oidc:{name}" for name in people})
    if selector.labels:
        yield runs.c.labels.contains(literal(labels_of(selector.labels), TEXTS))
    if selector.HasField("since"):
        yield runs.c.created >= selector.since.ToDatetime(UTC)
    if selector.HasField("until"):
        yield runs.c.created < selector.until.ToDatetime(UTC)
    if selector.words:
        if not (words := words_of(selector.words)):
            raise InvalidArgument("Give at least one word for the query to have.", field="words")
        yield runs.c.words.contains(literal(words, TEXTS))
    if selector.state:
        yield runs.c.state == RunState.Name(selector.state).removeprefix("RUN_STATE_").lower()
    if selector.weak:
        yield runs.c.weak
    if selector.unsupported:
        yield has_unsupported_answer(runs.c.name)
    if selector.rated:  # The first condition lets Postgres start from the few runs that are rated.
        yield runs.c.name.in_(select(ratings.c.run).filter_by(rating=selector.rated))
        yield rating_of(runs.c.name) == selector.rated
    if selector.conversation:
        yield turns_of(selector.conversation)
    if selector.runs:
        yield runs.c.name == any_(literal(list(selector.runs), TEXTS))
    if selector.document_id:
        if corpus is None:
            raise InvalidArgument("To select runs by a document, name its corpus.")
        key = document_key(ledger.keys, corpus, selector.document_id)
        yield were_shown(select(versions.c.version).filter_by(document_key=key))


def _called_by(principals: Iterable[str]) -> ColumnElement[bool]:
    actors = select(callers.c.actor).where(callers.c.caseless == any_(literal(sorted(principals), TEXTS)))
    return runs.c.actor == any_(func.array(actors.scalar_subquery()))


async def _in_any_case(connection: Connection, corpus: Corpus, filter_: Filter) -> Condition:
    """The filter's condition, extended with every other spelling of its strings that the corpus has."""
    condition, is_prefix = condition_for(filter_), filter_.operator == OPERATOR_STARTS_WITH
    wanted = tuple(caseless(value.string_value) for value in filter_.values if value.string_value)
    if not wanted or not (is_prefix or filter_.operator in EQUALITIES):
        return condition
    start = id_facet("") if filter_.field == ID_FIELD else field_facet(filter_.field) + "s"
    spellings = []
    for (facet,) in await rows(connection, _FACETS, (corpus.id, start)):
        text = caseless(facet.removeprefix(start))
        if text.startswith(wanted) if is_prefix else text in wanted:
            spellings.append(facet)
    return replace(condition, terms=(*condition.terms, *spellings))
