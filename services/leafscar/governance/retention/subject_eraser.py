"""Erases what was found about a person. What a hold or the retention period protects is kept, and listed."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from leafscar.corpus.catalog import Corpus
from leafscar.corpus.text.search_term import SearchTerm, plain
from leafscar.errors import InvalidArgument, NotFound
from leafscar.governance.access.reading import Reader
from leafscar.governance.retention.erasure import Eraser
from leafscar.governance.retention.finding import Finder, LeftOut
from leafscar.governance.retention.holds import reason_of
from leafscar.governance.retention.items import Found, is_request, key_of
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
        raise InvalidArgument("Give the text to erase, or the user whose name is to be erased.", field="text")
    term = SearchTerm(request.text).text if request.text else plain(request.user).strip()
    if term and f" {term} " in f" {plain(f'{request.reason} {request.override_retention}')} ":
        raise InvalidArgument(
            "The reason stays on record for good, so it must not hold what is being erased.", field="reason"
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
        fact = ErasureApplied(previewed=request.previewed, content=reason_for(request))
        order, everywhere = Order(fact, time_of(request.previewed)), not request.corpus
        updates = (
            self.finder.text(
                corpora, SearchTerm(request.text, partial=request.partial), reader, everywhere=everywhere
            )
            if request.text
            else self.finder.user(corpora, request.user, everywhere=everywhere)
        )
        matches, homeless = _Matches(request), []
        async for update in updates:
            if isinstance(update, Progress):
                yield EraseFoundResponse(progress=update)
            elif isinstance(update, LeftOut):
                for counted in update.updates:
                    yield EraseFoundResponse(**counted)
            elif update[0]:
                matches.add(update[0], update[1])
            else:
                homeless.append(update[1])
        if home := await self._home(corpora, matches):
            for found in homeless:
                matches.add(home, found)
        matches.check_kept()
        sweep = Sweep(
            self.eraser, order, matches.batches(with_requests=await self._takes_requests(order, matches))
        )
        async for step in sweep.preview() if request.preview else sweep.carry_out(author, request.previewed):
            match step:
                case Item():
                    yield EraseFoundResponse(item=step)
                case Erasure():
                    yield EraseFoundResponse(erasure=step)
                case str():
                    yield EraseFoundResponse(fingerprint=step)

    async def _takes_requests(self, order: Order, matches: "_Matches") -> bool:
        """Earlier look-ups hold the text too. To erase just those while all else stays would pass for an erasure."""
        if not (matches.requests and matches.others):
            return True
        async for batch in matches.batches(with_requests=False):
            if (await self.eraser.preview(batch.corpus, order, batch.subjects)).plan.going:
                return True
        return False

    async def _home(self, corpora: Sequence[Corpus], matches: "_Matches") -> Corpus | None:
        """The corpus under which to erase a request that was about every corpus: one that is not held whole and, if
        it can be, one with other matches."""
        held = {corpus for (corpus,) in await self.ledger.database.rows(_HELD_WHOLE)}
        return min(corpora, key=lambda corpus: (corpus.id in held, corpus not in matches), default=None)


class _Matches:
    """What was found, by corpus, less what the request spares."""

    def __init__(self, request: EraseFoundRequest) -> None:
        self._found = defaultdict[Corpus, list[Found]](list)
        self._kept, self._leave_out = dict.fromkeys(request.keep, False), set(request.leave_out)
        self._listed = self.requests = self.others = 0

    def __contains__(self, corpus: Corpus) -> bool:
        return corpus in self._found

    def add(self, corpus: Corpus, found: Found) -> None:
        item = found.item
        item.key = key_of(item)
        self.requests += is_request(item)
        self.others += not is_request(item)
        if item.document_id and item.document_id in self._kept:
            self._kept[item.document_id] = True
            return
        self._listed += 1
        if self._listed > MOST_ITEMS:
            raise InvalidArgument(
                f"Over {MOST_ITEMS:,} items contain that text. Make it longer, or name a corpus."
            )
        self._found[corpus].append(found)

    def check_kept(self) -> None:
        if unknown := [document for document, met in self._kept.items() if not met]:
            raise NotFound(
                f"{unknown[0][:200]!r} is to be kept, but was not found. Check its id against the preview."
            )

    async def batches(self, *, with_requests: bool) -> AsyncIterator[Batch]:
        for corpus, found in self._found.items():
            if listed := [each for each in found if with_requests or not is_request(each.item)]:
                left_out = [each.item for each in listed if each.item.key in self._leave_out]
                yield Batch(
                    corpus, [each for each in listed if each.item.key not in self._leave_out], left_out
                )
