"""Looks up a request's corpus and run, the caller's grants there, and whether its API key is still valid.

One corpus takes one round trip to Postgres.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from google.protobuf.message import Message

from leafscar.corpus import catalog
from leafscar.corpus.catalog import Corpus
from leafscar.doors.fields import listed, named
from leafscar.errors import NotFound, Unauthenticated
from leafscar.governance.access.identity import KEY_IS_VALID, UNKNOWN_TOKEN
from leafscar.governance.access.permissions import EVERY_CORPUS, Caller, Grant, Permissions
from leafscar.ledger.postgres import Database, text_array
from leafscar.v1.options_pb2 import PART_CORPUS, PART_OTHER_CORPORA, PART_RUN, PART_STREAM

_CORPUS_STREAM = re.compile(r"corpora/[a-z2-7]{20}")
_GRANTS = """(SELECT json_agg(json_build_array(role, groups, any_group)) FROM grants
              WHERE principal_key = ANY (%(keys)s) AND corpus IN (found.id, '*'))"""
_OTHERS = f"""
    SELECT wanted, {_GRANTS}, found.* FROM unnest(%(others)s::text[]) WITH ORDINALITY AS asked (wanted, n)
    LEFT JOIN LATERAL ({catalog.FIND.format("wanted")}) found ON true ORDER BY n"""
_LOOK_UP = f"""
    SELECT %(key)s = '' OR EXISTS (SELECT FROM api_keys WHERE {KEY_IS_VALID}),
           run.actor, coalesce(run.user_id, ''), run.other_corpora, {_GRANTS},
           (SELECT id FROM users WHERE name = %(user)s AND corpus = found.id), found.*
    FROM (SELECT) AS asked LEFT JOIN runs run ON run.name = %(run)s
    LEFT JOIN LATERAL ({catalog.FIND.format("coalesce(run.corpus, %(corpus)s)")}) found ON true"""


class Owner(NamedTuple):
    actor: str
    user: str


class Other(NamedTuple):
    """A further corpus of the request, or of its run."""

    name: str
    corpus: Corpus | None
    grants: Sequence[Grant]


class Target(NamedTuple):
    corpus: Corpus | None = None
    run: str = ""
    owner: Owner | None = None
    """The run's owner."""
    grants: Sequence[Grant] = ()
    """The caller's grants on that corpus and on `*`."""
    pseudonym: str = ""
    """The pseudonym of the user for whom the caller acts, if that corpus has one for them."""
    others: Sequence[Other] = ()


async def target_of(database: Database, permissions: Permissions, request: Message, caller: Caller) -> Target:
    run, name = named(request, PART_RUN), named(request, PART_CORPUS) or ""
    if of_corpus := _CORPUS_STREAM.match(named(request, PART_STREAM) or ""):
        name = of_corpus[0]
    if run is None and name in ("", EVERY_CORPUS) and permissions.is_root(caller):
        return Target()  # So the admin can ask what is wrong while Postgres is down.
    user = caller.delegation.user if caller.delegation else ""
    asked = {"run": run or "", "corpus": name, "keys": text_array(permissions.keys_of(caller)), "user": user}
    asked["key"] = caller.key_id
    [(has_key, actor, owners_user, others, grants, pseudonym, *corpus)] = await database.rows(_LOOK_UP, asked)
    if not has_key:
        raise Unauthenticated(UNKNOWN_TOKEN)
    if run is not None and actor is None:
        raise no_run(run)
    return Target(
        Corpus(*corpus) if corpus[0] else None,
        run or "",
        Owner(actor, owners_user) if actor else None,
        grants or (),
        pseudonym or "",
        await _others(database, permissions.keys_of(caller), others or listed(request, PART_OTHER_CORPORA)),
    )


async def _others(database: Database, keys: list[str], names: list[str]) -> list[Other]:
    others = []
    for name, grants, *row in await database.rows(_OTHERS, {"keys": keys, "others": names}) if names else ():
        corpus = Corpus(*row) if row[0] else None
        others.append(Other(corpus.name if corpus else name, corpus, grants or ()))
    return others


def no_run(name: str) -> NotFound:
    hint = (
        "Check the name, and that the run is yours."
        if name.startswith("runs/")
        else "A run's name looks like runs/ID."
    )
    return NotFound(f"There is no run {name[:100]!r}. {hint}")
