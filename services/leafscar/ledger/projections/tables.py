"""The read tables, as SQLAlchemy Core names them. The migrations make them, and explain their columns.

They have no schema, so that verification can hide them behind temporary tables.
"""

from typing import Any

from sqlalchemy import (
    REAL,
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Date,
    DateTime,
    Integer,
    MetaData,
    Table,
    Text,
    func,
    select,
)
from sqlalchemy.dialects.postgresql import ARRAY

metadata = MetaData()

TIME, TEXTS, INTEGERS = DateTime(timezone=True), ARRAY(Text), ARRAY(Integer)


def declare(name: str, /, **types: Any) -> Table:
    return Table(name, metadata, *(Column(column, kind) for column, kind in types.items()))


# Those that commands check.

corpora = declare(
    "corpora",
    id=Text,
    name=Text,
    embedder=Text,
    dimensions=Integer,
    analyzer=Text,
    created=TIME,
    version=Integer,
    deleted=Boolean,
    retention_days=Integer,
    chunk_tokens=Integer,
    vectors=Text,
    settings_seq=Integer,
)
versions = declare(
    "versions",
    version=Integer,
    corpus=Text,
    document_key=Text,
    chunks=Integer,
    created=TIME,
    valid_from=Integer,
    valid_to=Integer,
    changed=Integer,
    readers=TEXTS,
    own_readers=TEXTS,
    facets=TEXTS,
    erased=Boolean,
    first_chunk=Integer,
    chunk_tokens=Integer,
    deleted=Boolean,
    outdated=Boolean,
    source=Text,
    file=Text,
    inode=Text,
    restricted=Boolean,
    likeness=Text,
)
runs = declare(
    "runs",
    name=Text,
    corpus=Text,
    actor=Text,
    policy=Text,
    created=TIME,
    fork_of=Text,
    rollout_of=Text,
    state=Text,
    ended=TIME,
    suspects=Integer,
    erased=Text,
    user_id=Text,
    labels=TEXTS,
    words=TEXTS,
)
requests = declare("requests", key=Text, stream=Text, seq=Integer)
callers = declare("callers", actor=Text, name=Text, caseless=Text)
users = declare("users", id=Text, corpus=Text, name=Text, caseless=Text)
grants = declare(
    "grants", principal_key=Text, corpus=Text, role=Integer, principal=Text, groups=TEXTS, any_group=Boolean
)
api_keys = declare("api_keys", id=Text, secret_key=Text, name=Text, groups=TEXTS, created=TIME, expires=TIME)
key_names = declare("key_names", name=Text, generation=Integer)
holds = declare(
    "holds", id=Text, corpus=Text, document_key=Text, run=Text, seq=Integer, scoped=Boolean, with_runs=Boolean
)
erasures = declare(
    "erasures",
    id=Text,
    corpus=Text,
    seq=Integer,
    document_key=Text,
    versions=INTEGERS,
    runs=TEXTS,
    document_keys=TEXTS,
    notes=TEXTS,
)
barred_texts = declare("barred_texts", text_key=Text)
restricted_documents = declare("restricted_documents", document_key=Text)
notes = declare("notes", stream=Text, seq=Integer, corpus=Text)
citations = declare("citations", version=Integer, run=Text, seq=Integer, created=TIME)
draws = declare("draws", run=Text, chunk=Text, sample=Text)
verdicts = declare("verdicts", run=Text, chunk=Text, relevant=Boolean)
judged = declare("judged", run=Text, chunk=Text)
recoveries = declare("recoveries", epoch=Integer)

# Those that only audits read.

exposures = declare(
    "exposures", run=Text, passed_over=INTEGERS, shown=INTEGERS, pruned=INTEGERS, returned=INTEGERS
)
prunes = declare("prunes", run=Text, chunk=Text, turn=Integer)
suspects = declare("suspects", run=Text, chunk=Text, strength=REAL)
totals = declare("totals", policy=Text, name=Text, value=BigInteger)
days = declare("days", corpus=Text, day=Date, runs=BigInteger, prunes=BigInteger, suspects=BigInteger)
progress = declare(
    "progress",
    run=Text,
    seq=Integer,
    fork_seq=Integer,
    turns=Integer,
    input_tokens=BigInteger,
    output_tokens=BigInteger,
    cached_tokens=BigInteger,
    shown=TEXTS,
    pruned=Integer,
    redactable=Boolean,
)

# The queue is not derived from events, but a run's last one takes it out.

leases = declare("leases", run=Text, actor=Text, token=Text, expires=TIME, began=TIME)


def user_named(user_id: ColumnElement[Any]) -> ColumnElement[Any]:
    """The name behind a pseudonym or, once that is erased, the pseudonym."""
    return func.coalesce(select(users.c.name).filter_by(id=user_id).scalar_subquery(), user_id)
