"""Holds, retention periods, grants, API keys, corpora and recoveries, published so that a restore forgets none.

Published files may be locked for years. So only the record, which has no text, is in the clear. The content is
encrypted.
"""

from collections.abc import Iterator

from leafscar.ledger.checkpoints.published import Published
from leafscar.ledger.stored import StoredEvent
from leafscar.record.format import envelope, join
from leafscar.v1.events_pb2 import Event

MAY_BE_ONE = """CASE WHEN stream IN ('access', 'log') OR stream LIKE 'corpora/%%/retention' THEN true
                     WHEN stream LIKE 'corpora/%%' THEN seq = 1 OR position('"corpusDeleted"' IN record) > 0 END"""
"""An SQL condition on a row of `events`: whether the event may be a rule."""
_FACTS = (
    *("hold_scoped", "hold_placed", "hold_released", "retention_set"),
    *("grant_changed", "api_key_created", "api_key_revoked", "corpus_created", "corpus_deleted"),
    "log_recovered",
)


def publish(published: Published, epoch: int, position: int, row: StoredEvent) -> None:
    """Publishes the event if it is a rule. The caller has checked the MAC."""
    fact = envelope(row.stream, row.seq, row.record, None).WhichOneof("fact")
    if fact is None or fact in _FACTS:  # An unknown fact is a later release's, and may be a rule.
        body = {"stream": row.stream, "seq": row.seq, "record": row.record.decode()}
        body |= published.encrypted_content(row)
        published.put(f"rules/{epoch:04}/{position:012}-{row.hash.hex()[:16]}.json", body)


def since(published: Published, epoch: int) -> Iterator[Event]:
    """The rules of this epoch and later ones, in log order. A rule that survived a restore appears twice."""
    for file in published.store.files("rules/", after=f"rules/{epoch:04}"):
        body = published.get(file)
        yield join(body["stream"], body["seq"], body["record"].encode(), published.content_in(body))
