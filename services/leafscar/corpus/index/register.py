"""The cards of each corpus's long documents, in Postgres. Any replicas may bring them up to date at once."""

import asyncio
import math
import zlib
from collections.abc import Mapping, Sequence
from contextvars import Context
from typing import NamedTuple

import numpy as np
from cachetools import FIFOCache, TTLCache
from numpy.typing import NDArray

from leafscar.corpus.text.cards import LEAD, Card, Keys
from leafscar.corpus.text.clauses import LONG_CHUNKS
from leafscar.corpus.text.periods import Period
from leafscar.ledger import passages
from leafscar.ledger.postgres import Connection, Database, as_json, int_array, rows, text_array
from leafscar.operations.turns import unhurried
from leafscar.v1.common_pb2 import Passage

COUNTED = 400
"""A key's holders are counted up to here. More are only estimated."""

_Cursor = tuple[int, int]  # A corpus version, and a document version.

_PAGE = 250
_SMALL_CHUNKS = "chunk_tokens BETWEEN 1 AND 400"
_IS_LONG = f"(NOT erased AND chunks >= CASE WHEN {_SMALL_CHUNKS} THEN {LONG_CHUNKS} ELSE 2 END)"
_STATE = "SELECT version, cards FROM registers WHERE corpus = %s"
# The versions whose card is missing, outdated or one too many, each with the chunks that make its opening.
_WRONG = f"""
    SELECT changed, version, valid_from, valid_to, first_chunk,
           CASE WHEN NOT {_IS_LONG} THEN 0 WHEN {_SMALL_CHUNKS} THEN 5 ELSE 2 END
    FROM versions d WHERE corpus = %s AND changed >= %s AND (changed, version) > (%s, %s)
    AND coalesce((SELECT NOT {_IS_LONG} OR c.valid_to IS DISTINCT FROM d.valid_to FROM cards c
                  WHERE c.version = d.version), {_IS_LONG})
    ORDER BY changed, version LIMIT {_PAGE}"""
# The count of `gone` makes the deletions come first.
_MEND = """
    WITH gone AS (DELETE FROM cards WHERE version = ANY (%(versions)s::int[]) RETURNING valid_to),
    added AS (INSERT INTO cards SELECT * FROM json_populate_recordset(NULL::cards, %(cards)s)
              WHERE (SELECT count(*) FROM gone) >= 0 RETURNING valid_to)
    INSERT INTO registers SELECT %(corpus)s, 0,
        (SELECT count(*) FROM added WHERE valid_to IS NULL) - (SELECT count(*) FROM gone WHERE valid_to IS NULL)
    ON CONFLICT (corpus) DO UPDATE SET cards = registers.cards + excluded.cards"""
_REACHED = """INSERT INTO registers VALUES (%s, %s, 0) ON CONFLICT (corpus)
              DO UPDATE SET version = greatest(registers.version, excluded.version) RETURNING version, cards"""
_CARDS = """
    SELECT version, corpus, keys, places, year, quarter
    FROM unnest(%s::int[]) WITH ORDINALITY AS wanted (number, n),
    LATERAL (SELECT * FROM cards WHERE version = number LIMIT 1) card WHERE n <= %s OR leads && %s::int[] ORDER BY n"""


class State(NamedTuple):
    version: int = 0
    """The corpus version that the cards reflect."""
    cards: int = 0
    """How many are of current versions."""


class Holders(NamedTuple):
    """The documents that have a key."""

    number: float
    versions: Sequence[int]
    """Empty if they are too many to count."""


class Register:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: dict[str, State] = {}
        self._updates: dict[str, asyncio.Task[None]] = {}
        self._common: TTLCache[tuple[str, int], bool] = TTLCache(50_000, 600)
        """The keys that lately had too many holders to count. They are the slow ones to look up."""
        self._cards = FIFOCache[int, Card](2000)

    def state(self, corpus: str) -> State:
        """As this replica last saw it."""
        return self._known.get(corpus, State())

    async def reach(self, corpus: str, version: int) -> None:
        while self.state(corpus).version < version:
            if corpus not in self._updates or self._updates[corpus].done():
                self._updates[corpus] = asyncio.create_task(self.catch_up(corpus, version), context=Context())
            await asyncio.shield(self._updates[corpus])  # Others wait for the same.

    async def catch_up(self, corpus: str, version: int) -> None:
        """Like `reach`, but it asks Postgres, whatever this replica remembers."""
        state = next(map(State._make, await self._database.rows(_STATE, (corpus,))), State())
        if state.version < version:
            after: _Cursor | None = state.version + 1, 0
            while after:
                # Under the lock, a card that is made before an erasure cannot be written after the erasure's own pass.
                async with self._database.transaction(f"cards {corpus}") as connection:
                    after = await _mend(connection, corpus, after)
            [state] = map(State._make, await self._database.rows(_REACHED, (corpus, version)))
        self._known[corpus] = state

    async def holders(self, ats: Mapping[str, int], keys: Keys) -> list[Holders]:
        """For each key, its holders in all of these corpora, each at that version of it."""
        is_today = all(at >= self.state(corpus).version for corpus, at in ats.items())
        common = self._common if is_today else dict[tuple[str, int], bool]()
        pairs = [(corpus, key) for corpus in ats for key in _salted(corpus, keys).tolist()]
        asked = [pair for pair in pairs if pair not in common]
        corpora = [corpus for corpus, _ in asked]
        columns = (
            text_array(corpora),
            int_array(ats[each] for each in corpora),
            int_array(key for _, key in asked),
        )
        found = await self._database.rows("SELECT holders_of(%s, %s, %s, %s)", (*columns, COUNTED))
        listed = {
            pair: versions for pair, (versions,) in zip(asked, found, strict=True) if len(versions) < COUNTED
        }
        common.update(dict.fromkeys(set(asked).difference(listed), True))

        def in_all(its: Sequence[tuple[str, int]]) -> Holders:
            versions = [version for pair in its for version in listed.get(pair, ())]
            estimate = sum(
                math.sqrt(COUNTED * self.state(pair[0]).cards) for pair in its if pair not in listed
            )
            return Holders(len(versions) + estimate, [] if estimate else versions)

        return [in_all(pairs[at :: len(keys)]) for at in range(len(keys))]

    async def cards(self, versions: Sequence[int], first: int, leads: Keys) -> dict[int, Card]:
        """The cards of the `first` versions, and of the others whose files or folders start with one of the `leads`."""
        if len(versions) <= first and all(version in self._cards for version in versions):
            return {version: self._cards[version] for version in versions}
        parameters = int_array(versions), first, int_array(leads.view(np.int32).tolist())
        found = {version: _card(*row) for version, *row in await self._database.rows(_CARDS, parameters)}
        self._cards.update(found)
        return found


async def rebuild(connection: Connection) -> None:
    """Fills the empty tables, in the caller's transaction."""
    for corpus, version in await rows(connection, "SELECT id, version FROM corpora"):
        after: _Cursor | None = 0, 0
        while after:
            after = await _mend(connection, corpus, after)
        await connection.execute(_REACHED, (corpus, version))


async def _mend(connection: Connection, corpus: str, after: _Cursor) -> _Cursor | None:
    """Adds, renews and removes one page of cards. Returns where the next page begins, if there may be one."""
    if not (page := await rows(connection, _WRONG, (corpus, after[0], *after))):
        return None
    openings = {
        version: [f"{version}_{first + n}" for n in range(count)] for _, version, *_, first, count in page
    }
    found = await passages.named(connection, [id_ for ids in openings.values() for id_ in ids])
    cards = [
        _row(corpus, version, opening) | {"valid_from": valid_from, "valid_to": valid_to}
        async for _, version, valid_from, valid_to, *_ in unhurried(page)
        if (opening := [found[id_].peek() for id_ in openings[version] if id_ in found])
    ]
    await connection.execute(
        _MEND, {"corpus": corpus, "versions": int_array(openings), "cards": as_json(cards)}
    )
    return (page[-1][0], page[-1][1]) if len(page) == _PAGE else None


def _row(corpus: str, version: int, opening: Sequence[Passage]) -> dict[str, object]:
    card = Card.of(opening[0].document, opening[0].title, "\n".join(passage.text for passage in opening))
    return {
        "version": version,
        "corpus": corpus,
        "keys": _salted(corpus, card.keys).tolist(),
        "places": f"\\x{card.places.tobytes().hex()}",
        "leads": card.keys[card.places == LEAD].view(np.int32).tolist(),
        **card.period._asdict(),
    }


def _card(corpus: str, keys: Sequence[int], places: bytes, year: int, quarter: int) -> Card:
    unsalted = _salted(corpus, np.array(keys, np.int32)).view(np.uint32)
    return Card(unsalted, np.frombuffer(places, np.uint8), Period(year, quarter))


def _salted(corpus: str, keys: Keys | NDArray[np.int32]) -> NDArray[np.int32]:
    """Gives each corpus its own part of the index. Salting twice gives the keys back."""
    return (keys.view(np.uint32) ^ np.uint32(zlib.crc32(corpus.encode()))).view(np.int32)
