"""Each way in which a deployment of Context-1 differs from the set-up that it was trained and measured in."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress

from leafscar.corpus.catalog import Corpus
from leafscar.harness import published
from leafscar.operations.settings import Settings
from leafscar.v1.maintenance_pb2 import Check

_NEAR = range(published.CHUNK_TOKENS * 3 // 4, published.CHUNK_TOKENS * 5 // 4)


def differences(settings: Settings, corpora: Sequence[Corpus]) -> list[Check]:
    """The differences, as checks that pass: none of them is a fault."""
    return [
        Check(name=f"differs: {name}", ok=True, detail=detail, remedy=remedy)
        for name, detail, remedy in _differences(settings, corpora)
    ]


def _differences(settings: Settings, corpora: Sequence[Corpus]) -> Iterator[tuple[str, str, str]]:
    if not _has_published_wording(settings):
        whose = "a file's own" if settings.wording_file else "Leafscar's own"
        yield (
            "wording",
            f"The prompt is {whose}.",
            "`leafscar wording` makes the published one, for LEAFSCAR_WORDING_FILE.",
        )
    if published.EMBEDDER not in settings.embedder:
        yield (
            "embedder",
            f"It is {settings.embedder}, and not {published.EMBEDDER}.",
            "Set LEAFSCAR_EMBEDDER and its URL, then reindex.",
        )
    if published.RERANKER.lower() not in (settings.reranker or "").lower():
        yield (
            "reranker",
            f"It is {settings.reranker or 'none'}, and not {published.RERANKER}.",
            "Set LEAFSCAR_RERANKER and its URL.",
        )
    sizes = {"a new corpus": settings.chunk_tokens} | {each.name: each.chunk_tokens for each in corpora}
    if others := [f"{size} in {name}" for name, size in sizes.items() if size not in _NEAR]:
        listed = ", ".join(others[:10]) + (f" and {len(others) - 10} more" if len(others) > 10 else "")
        remedy = (
            f"Set LEAFSCAR_CHUNK_TOKENS, and run `corpus reindex --chunk-tokens {published.CHUNK_TOKENS}`."
        )
        yield "chunks", f"They had about {published.CHUNK_TOKENS} tokens, and have at most {listed}.", remedy
    for name, value in published.SETTINGS.items():
        if getattr(settings, name) != value:
            yield (
                name.replace("_", " "),
                f"It is {getattr(settings, name)}, and not {value}.",
                f"Unset LEAFSCAR_{name.upper()}.",
            )
    if settings.max_tokens:
        yield "cost", f"A run is cut short at {settings.max_tokens:,} tokens.", "Unset LEAFSCAR_MAX_TOKENS."
    yield (
        "search",
        "Scores are fused in place of ranks, a named document is searched first, and a chunk is shown under its title.",
        "",
    )


def _has_published_wording(settings: Settings) -> bool:
    # The check of the wording says what is wrong with the file.
    with suppress(OSError, ValueError, AttributeError):
        return bool(
            settings.wording_file
            and json.loads(settings.wording_file.read_bytes()).get("source") == published.SOURCE
        )
    return False
