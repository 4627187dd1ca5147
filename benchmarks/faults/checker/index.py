"""OpenSearch, the vectors and the table for grep hold each chunk that the ledger has, and no other."""

from collections import Counter
from collections.abc import Iterable, Iterator

from psycopg import sql

from benchmarks.faults.checker.evidence import Evidence
from benchmarks.faults.checker.violations import Kind, Violation
from benchmarks.faults.told import Told

_STILL_VALID = 2**31 - 1

Entries = Iterable[tuple[int, ...]]


def check(_: Told, evidence: Evidence) -> Iterator[Violation]:
    """Old versions count too, for a run searches the corpus as it was."""
    kept = {number: version for number, version in evidence.versions.items() if not version.erasure}
    for corpus in {version.corpus for version in evidence.versions.values()}:
        name = corpus.removeprefix("corpora/")
        chunks = [
            (number, chunk, version.valid_from, version.valid_to or _STILL_VALID)
            for number, version in kept.items()
            if version.corpus == corpus
            for chunk in range(version.chunks)
        ]
        hits = evidence.hits(f"leafscar-{name}-*", {"match_all": {}})
        indexed = [(hit["version"], hit["chunk"], hit["valid_from"], hit["valid_to"]) for hit in hits]
        yield from _differences("OpenSearch", chunks, indexed)
        query = sql.SQL("SELECT DISTINCT version, chunk FROM {}").format(sql.Identifier("vectors", name))
        yield from _differences("the vector table", (chunk[:2] for chunk in chunks), evidence.rows(query))
    everywhere = ((number, chunk) for number, version in kept.items() for chunk in range(version.chunks))
    yield from _differences("the grep table", everywhere, evidence.rows("SELECT version, chunk FROM chunks"))


def _differences(index: str, wanted: Entries, found: Entries) -> Iterator[Violation]:
    surplus = Counter(found)
    surplus.subtract(wanted)
    for entry, count in surplus.items():
        if count:
            yield Kind.INDEX, f"{index} {'has a stray' if count > 0 else 'lacks'} {entry}"
