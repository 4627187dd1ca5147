"""A synthetic library of agreements, each of ten clauses, with a vector for each clause.

A clause splices two real passages, and its vector is a noisy mix of theirs, so words and vectors cluster as real ones
do. Run as a script, this loads a library into new servers and prints the times. It also runs under 0.2.0.
"""

import asyncio
import json
import random
import re
import sys
import time
from functools import partial
from itertools import accumulate, islice

import numpy as np
import psycopg

from benchmarks.retrieval import stage
from leafscar.v1.corpus_pb2 import Document

CLAUSES, TEAMS = 10, 100
_KINDS = ("Supply", "License", "Consulting", "Distribution", "Hosting", "Sponsorship", "Reseller", "Services")
_CLAUSE = re.compile(r"§(\d+)")
_BATCH = 150  # About the megabyte that the client sends at a time.
_GRAPHS = "SELECT FROM pg_indexes WHERE schemaname = 'vectors' AND indexname = %s || '_hnsw'"


class Library:
    def __init__(self, path):
        """`path` has the real passages and their vectors, from `save`."""
        with np.load(path) as saved:
            self._words, self._sources = [text.split()[:100] for text in saved["texts"]], saved["vectors"]
        dimensions = self._sources.shape[1]
        self._noise = np.random.default_rng(0).normal(0, 0.3 / (2 * dimensions) ** 0.5, (4096, dimensions))

    @staticmethod
    def save(path, texts, vectors):
        np.savez(path, texts=texts, vectors=vectors)

    def documents(self, count):
        """Each is for the staff, and for one of a hundred teams."""
        for number in range(count):
            first = number * CLAUSES
            clauses = [*map(self._clause, range(first, first + CLAUSES), *self._recipes(first, CLAUSES)[:3])]
            # A capitalised word in an opening would name the document, and more often in a small library.
            clauses[:2] = f"{title(number)}. {clauses[0].lower()}", clauses[1].lower()
            starts = accumulate((len(clause) + 2 for clause in clauses[:-1]), initial=0)
            yield Document(
                id=f"scan{number}.pdf",
                text="\n\n".join(clauses),
                sections=[{"start": start, "page": page} for page, start in enumerate(starts, 1)],
                metadata={"team": number % TEAMS},
                readers=["staff", f"team-{number % TEAMS}"],
            )

    def vectors(self, numbers):
        first, second, share, *noises = self._recipes(numbers)
        mixed = share[:, None] * self._sources[first] + (1 - share[:, None]) * self._sources[second]
        mixed += sum(self._noise[each] for each in noises)
        return (mixed / np.linalg.norm(mixed, axis=1, keepdims=True)).astype(np.float32)

    def embed(self, texts):
        return list(self.vectors([clause_of(text) for text in texts])[:, np.newaxis])

    def _clause(self, number, first, second, share):
        head, tail = self._words[first], self._words[second]
        return " ".join([f"§{number}", *head[: int(len(head) * share)], *tail[int(len(tail) * share) :]])

    def _recipes(self, numbers, count=None):
        """For each clause: its two passages, the first one's share, and two noises. They are hashes of its number."""
        bits = np.array(numbers if count is None else range(numbers, numbers + count), np.uint64) + np.uint64(
            1
        )
        for _ in range(3):
            bits = (bits ^ bits >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15)
        first, second, share, *noises = (
            (bits >> np.uint64(shift)).astype(np.uint16) for shift in (48, 34, 24, 12, 0)
        )
        sources = len(self._words)
        return first % sources, second % sources, 0.5 + share % 1024 / 2560, *(each % 4096 for each in noises)


def title(number):
    rng = random.Random(number)

    def party():
        word = "".join(rng.choice("bcdfglmnprstvz") + rng.choice("aeiou") for _ in range(5)).title()
        return f"{word} {rng.choice(('Systems', 'Holdings', 'Labs', 'Media', 'Energy'))}"

    return f"{rng.choice(_KINDS)} Agreement between {party()} and {party()}"


def clause_of(text):
    """The number of the clause, if the text is one."""
    return int(found[1]) if (found := _CLAUSE.search(text)) else None


class Given:
    """An embedder that takes no time."""

    name = "given"

    def __init__(self, path):
        self._library = Library(path)

    async def dimensions(self):
        return 384

    async def embed_passages(self, texts):
        return self._library.embed(texts)


async def load(servers, api, name, documents):
    """Returns the seconds until every document could be searched, and until the corpus also had its HNSW index."""
    corpus = (await api.CreateCorpus(name=name, chunk_tokens=512)).corpus
    start = time.perf_counter()

    async def send():
        while some := list(islice(documents, _BATCH)):
            await api.Ingest(corpus=name, documents=some)

    await asyncio.gather(send(), send())  # Two batches in flight, as the client has them.
    searchable = time.perf_counter() - start
    with psycopg.connect(servers.url, autocommit=True) as connection:
        while connection.execute(_GRAPHS, [corpus.resource_name.removeprefix("corpora/")]).fetchone() is None:
            await asyncio.sleep(0.2)
    return searchable, time.perf_counter() - start


def _parts(path):
    return {"embedder": Given(path)}


async def _main(path, count):
    documents = iter(list(Library(path).documents(count)))
    with stage.servers() as servers:
        async with stage.replica(servers, partial(_parts, path)) as api:
            seconds = await load(servers, api, "library", documents)
            assert (await api.GetCorpus(corpus="library")).corpus.chunks == count * CLAUSES
    print(json.dumps(seconds))


if __name__ == "__main__":
    asyncio.run(_main(sys.argv[1], int(sys.argv[2])))
