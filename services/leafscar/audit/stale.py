"""Answers that cite a version which has since been replaced, deleted or erased."""

from leafscar.corpus.catalog import Corpus
from leafscar.corpus.documents import Documents
from leafscar.errors import InvalidArgument
from leafscar.governance.access.listings import Listings
from leafscar.governance.access.reading import Reader
from leafscar.ledger import Ledger
from leafscar.v1.audit_pb2 import StaleAnswer

# The query starts from the versions that have ended, so answers that are still current cost nothing.
_STALE = """
    SELECT stale.version, run, seq, stale.created, (SELECT name FROM corpora WHERE id = stale.corpus),
           (SELECT name FROM callers WHERE actor = r.actor),
           coalesce((SELECT name FROM users WHERE id = user_id), user_id),
           (SELECT version FROM versions WHERE document_key = stale.document_key AND valid_to IS NULL
            AND corpus <> ALL (%(deleted)s::text[]))
    FROM (SELECT citing.*, corpus, document_key
          FROM (SELECT version, corpus, document_key FROM versions
                WHERE ({ended}) AND version >= %(version)s AND {of_corpus} ORDER BY version) ended,
          LATERAL (SELECT * FROM citations WHERE version = ended.version
                   AND (version, run, seq) > (%(version)s, %(run)s, %(seq)s)
                   ORDER BY version, run, seq LIMIT %(limit)s) citing
          ORDER BY citing.version, run, seq LIMIT %(limit)s) stale,
    LATERAL (SELECT actor, user_id FROM runs WHERE name = stale.run LIMIT 1) r ORDER BY stale.version, run, seq"""


def place_of(answer: StaleAnswer) -> str:
    return f"{answer.version} {answer.run} {answer.number}"


async def page(
    ledger: Ledger, corpus: Corpus | None, reader: Reader, after: str, limit: int
) -> list[StaleAnswer]:
    """A page of stale answers, by version. `after` is the `place_of` the last answer that was listed."""
    deleted = [id_ for (id_,) in await ledger.database.rows("SELECT id FROM corpora WHERE deleted")]
    query = _STALE.format(
        ended="valid_to IS NOT NULL OR corpus = ANY (%(deleted)s::text[])"
        if deleted
        else "valid_to IS NOT NULL",
        of_corpus="corpus = %(corpus)s" if corpus else "true",
    )
    asked = {"corpus": corpus and corpus.id, "deleted": deleted, "limit": limit, **_place(after)}
    found = await ledger.database.rows(query, asked)
    described = await Documents(ledger).numbered({version for version, *_ in found})
    await Listings(ledger).withhold(reader, list(described.values()))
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
            title=described[version].title,
            version_time=described[version].create_time,
        )
        for version, run, seq, created, corpus_name, caller, user, current in found
    ]


def _change(*, erased: bool, current: int | None) -> StaleAnswer.Change.ValueType:
    if erased:
        return StaleAnswer.CHANGE_ERASED
    return StaleAnswer.CHANGE_REPLACED if current else StaleAnswer.CHANGE_DELETED


def _place(token: str) -> dict[str, object]:
    try:
        version, run, seq = (token or "0  0").split(" ")
        return {"version": min(int(version), 2**31 - 1), "run": run, "seq": min(int(seq), 2**31 - 1)}
    except ValueError:
        raise InvalidArgument("That is not a page token of this list.") from None
