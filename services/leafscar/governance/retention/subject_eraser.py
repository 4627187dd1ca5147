"""Erases what was found about a person. What a hold or the retention period protects is kept, and listed."""

from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass

from leafscar.corpus.catalog import Corpus
from leafscar.corpus.text.search_term import SearchTerm, plain
from leafscar.errors import InvalidArgument, NotFound
from leafscar.governance.access.reading import Reader
from leafscar.governance.retention.erasure import Eraser
from leafscar.governance.retention.finding import Finder
from leafscar.governance.retention.holds import reason_of
from leafscar.governance.retention.items import Found
from leafscar.governance.retention.plan import Order, time_of
from leafscar.governance.retention.sweeps import Batch, Sweep
from leafscar.ledger import Author, Ledger
from leafscar.v1.retention_pb2 import EraseFoundRequest, EraseFoundResponse, Erasure, Item, Progress
from leafscar.v1.service_facts_pb2 import ErasureApplied, Reason

MOST_ITEMS = 20_000

_HELD_WHOLE = "SELECT corpus FROM holds WHERE num_nonnulls(document_key, run) = 0 AND NOT scoped"


def reason_for(request: EraseFoundRequest) -> Reason:
    """Validates the request and returns its reason. A preview needs no reason."""
    if not (request.text or request.user.strip()):
        raise InvalidArgument("Give the text to erase, or the user whose name is to be erased.")
    term = SearchTerm(request.text).text if request.text else plain(request.user).strip()
    if term and f" {term} " in f" {plain(f'{request.reason} {request.override_retention}')} ":
        raise InvalidArgument(
            "The reason stays on record for good, so it must not hold what is being erased."
        )
    if request.preview:
        return Reason(override_retention=request.override_retention)
    return reason_of(request.reason, request.override_retention)


@dataclass(frozen=True)
class SubjectEraser:
    ledger: Ledger
    finder: Finder
    eraser: Eraser

    async def erase(
        self, author: Author, corpora: Sequence[Corpus], request: EraseFoundRequest, reader: Reader
    ) -> AsyncIterator[EraseFoundResponse]:
        order = Order(ErasureApplied(content=reason_for(request)), time_of(request.previewed))
        everywhere = not request.corpus
        updates = (
            self.finder.text(
                corpora, SearchTerm(request.text, partial=request.partial), reader, everywhere=everywhere
            )
            if request.text
            else self.finder.user(corpora, request.user, everywhere=everywhere)
        )
        found, kept, count = defaultdict[Corpus, list[Found]](list), dict.fromkeys(request.keep, False), 0
        home = await self._home(corpora)
        async for update in updates:
            if isinstance(update, Progress):
                yield EraseFoundResponse(progress=update)
            elif isinstance(update, int):
                yield EraseFoundResponse(partial_matches=update)
            elif (document := update[1].item.document_id) and document in kept:
                kept[document] = True
            elif (count := count + 1) > MOST_ITEMS:
                raise InvalidArgument(
                    f"Over {MOST_ITEMS:,} items contain that text. Make it longer, or name a corpus."
                )
            elif corpus := update[0] or home:
                found[corpus].append(update[1])
        if unknown := [document for document, met in kept.items() if not met]:
            raise NotFound(
                f"{unknown[0][:200]!r} is to be kept, but was not found. Check its id against the preview."
            )
        sweep = Sweep(self.eraser, order, _by_corpus(found))
        async for step in sweep.preview() if request.preview else sweep.carry_out(author, request.previewed):
            match step:
                case Item():
                    yield EraseFoundResponse(item=step)
                case Erasure():
                    yield EraseFoundResponse(erasure=step)
                case str():
                    yield EraseFoundResponse(fingerprint=step)

    async def _home(self, corpora: Sequence[Corpus]) -> Corpus | None:
        """The corpus under which to erase a request that was about every corpus: any that is not held whole."""
        held = {corpus for (corpus,) in await self.ledger.database.rows(_HELD_WHOLE)}
        return min(corpora, key=lambda corpus: corpus.id in held, default=None)


async def _by_corpus(found: Mapping[Corpus, list[Found]]) -> AsyncIterator[Batch]:
    for corpus, some in found.items():
        yield Batch(corpus, some)
