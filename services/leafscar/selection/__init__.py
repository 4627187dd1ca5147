"""Which runs and documents a selector means. Listings, packages, holds and disposal all ask here."""

import re
from collections.abc import Iterator
from datetime import UTC

from sqlalchemy import ColumnElement, Select, any_, func, literal, select

from leafscar.access.permissions import ROOT, Permissions
from leafscar.corpus.catalog import Corpus
from leafscar.corpus.documents import document_key
from leafscar.errors import InvalidArgument
from leafscar.ledger.database import Connection, rows
from leafscar.ledger.store import Ledger
from leafscar.projections.current import labels_of, words_of
from leafscar.projections.tables import INTEGERS, TEXTS, exposures, runs, users, versions
from leafscar.retrieval.filters import condition_for
from leafscar.retrieval.scope import predicate_for
from leafscar.v1.common_pb2 import DocumentSelector, RunSelector, RunState

_CALLER = re.compile(f"(key|oidc|cert):.+|{ROOT}")


def run_conditions(ledger: Ledger, corpus: Corpus | None, selector: RunSelector) -> list[ColumnElement[bool]]:
    """On the table `runs`. One on a document reads the exposures, so let the sealer catch up first."""
    if not all(text.strip() for text in (*selector.users, *selector.labels, *selector.labels.values())):
        raise InvalidArgument("A user's name, or a label's key or value, is empty, so no run could match.")
    if (
        selector.HasField("since")
        and selector.HasField("until")
        and selector.since.ToDatetime() > selector.until.ToDatetime()
    ):
        raise InvalidArgument("`since` is later than `until`, so no run could match.")
    if selector.caller and not _CALLER.fullmatch(selector.caller):
        raise InvalidArgument(
            "A caller is key:NAME, oidc:SUBJECT, cert:COMMON NAME or admin, so no run could match."
        )
    return list(_run_conditions(ledger, corpus, selector))


def were_shown(wanted: Select[int]) -> ColumnElement[bool]:
    """On `runs`: those that were shown any of these versions. One that fuses rollouts saw what they did."""
    shown = exposures.c.shown.overlap(func.array(wanted.scalar_subquery(), type_=INTEGERS))
    saw, rollouts = select(exposures.c.run).where(shown), runs.alias()
    return runs.c.name.in_(saw.union(select(rollouts.c.rollout_of).where(rollouts.c.name.in_(saw))))


async def document_keys(
    ledger: Ledger, connection: Connection, corpus: Corpus, selector: DocumentSelector
) -> set[str]:
    """The documents of which any version matches, whatever its readers."""
    met, parameters = predicate_for([condition_for(each) for each in selector.filters])
    keys = [document_key(ledger.keys, corpus, id_) for id_ in selector.ids]
    query = f"""SELECT DISTINCT document_key FROM versions d
                WHERE corpus = %(corpus)s AND {"document_key = ANY (%(keys)s)" if keys else "true"} AND {met}"""
    found = await rows(connection, query.encode(), parameters | {"corpus": corpus.id, "keys": keys})
    return {key for (key,) in found}


def _run_conditions(
    ledger: Ledger, corpus: Corpus | None, selector: RunSelector
) -> Iterator[ColumnElement[bool]]:
    key_of = Permissions(ledger).key_of
    if corpus:
        yield runs.c.corpus == corpus.id
    if selector.caller:
        yield runs.c.actor == key_of(selector.caller)
    if selector.users:
        names = literal(list(selector.users), TEXTS)
        # A pseudonym selects too, for it is all that a listing shows once the name is erased.
        pseudonyms = select(users.c.id).where((users.c.name == any_(names)) | (users.c.id == any_(names)))
        themselves = literal([key_of(f"oidc:{name}") for name in selector.users], TEXTS)
        yield (runs.c.user_id == any_(func.array(pseudonyms.scalar_subquery()))) | (
            runs.c.actor == any_(themselves)
        )
    if selector.labels:
        yield runs.c.labels.contains(literal(labels_of(selector.labels), TEXTS))
    if selector.HasField("since"):
        yield runs.c.created >= selector.since.ToDatetime(UTC)
    if selector.HasField("until"):
        yield runs.c.created < selector.until.ToDatetime(UTC)
    if selector.words:
        if not (words := words_of(selector.words)):
            raise InvalidArgument("Give at least one word for the query to have.")
        yield runs.c.words.contains(literal(words, TEXTS))
    if selector.state:
        yield runs.c.state == RunState.Name(selector.state).removeprefix("RUN_STATE_").lower()
    if selector.runs:
        yield runs.c.name == any_(literal(list(selector.runs), TEXTS))
    if selector.document_id:
        if corpus is None:
            raise InvalidArgument("To select runs by a document, name its corpus.")
        key = document_key(ledger.keys, corpus, selector.document_id)
        yield were_shown(select(versions.c.version).filter_by(document_key=key))
