"""What choosing the document adds to a search, among thousands of long documents.

    python -m benchmarks.retrieval.naming CONTRACTS_FOLDER [--documents 5000]

The documents and their vectors are synthetic: each is a made-up pair of parties over a stretch of a real contract.
The queries are embedded for real. One replica chooses and the other does not, and they take turns on each.
"""

import json
import random
import time
from pathlib import Path

import numpy as np
import uvloop

from benchmarks.retrieval import stage
from leafscar.search.models.embedders import OnnxEmbedder
from leafscar.search.retrieval import focus
from leafscar.v1.corpus_pb2 import Document

KINDS = ("Supply", "License", "Consulting", "Distribution", "Hosting", "Sponsorship", "Reseller", "Services")
ASKED = (
    "Which law governs",
    "Is liability capped in",
    "What audit rights are there in",
    "When is the end of",
)


class Synthetic(OnnxEmbedder):
    async def embed_passages(self, texts):
        vectors = np.random.default_rng(len(texts[0])).standard_normal((len(texts), 1, 384), np.float32)
        return list(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def choosing():
    return {"embedder": Synthetic()}


def not_choosing():
    async def nothing(*_):
        return [], None

    focus.Focuser._read = nothing
    return choosing()


def contracts(folder, count):
    """Each with the question that names it."""
    rng, texts = random.Random(1), [json.loads(line)["text"] for line in (folder / "corpus.jsonl").open()]
    texts = [text for text in texts if len(text) > 10_000]

    def party():
        word = "".join(rng.choice("bcdfglmnprstvz") + rng.choice("aeiou") for _ in range(4)).title()
        return f"{word} {rng.choice(('Systems', 'Holdings', 'Labs', 'Media', 'Energy'))}"

    for number in range(count):
        named, text = f"{rng.choice(KINDS)} Agreement between {party()} and {party()}", rng.choice(texts)
        start = rng.randrange(len(text) - 3000)
        yield (
            Document(id=f"scan{number}.pdf", text=f"{named}\n\n{text[start : start + 3000]}"),
            f"{rng.choice(ASKED)} the {named}?",
        )


async def main(options):
    documents, questions = zip(*contracts(options.folder, options.documents), strict=True)
    with stage.servers(options.keep) as servers:
        async with stage.replica(servers, choosing) as chooser, stage.replica(servers, not_choosing) as plain:
            await stage.ingest(chooser, "naming", documents)
            await stage.until_graphs_are_built(servers)
            for replica in (chooser, plain):
                await replica.search(questions[-1], corpus="naming")
            seconds, right = {chooser: [], plain: []}, 0
            for document, question in zip(documents[:300], questions, strict=False):
                for replica, taken in seconds.items():
                    start = time.perf_counter()
                    run = await replica.search(question, corpus="naming", results_only=True)
                    taken.append(time.perf_counter() - start)
                    right += replica is chooser and run.results[0].document_id == document.id
    with_, without = map(stage.median_ms, seconds.values())
    stage.row("median ms: choosing, not choosing", with_, without, f"ratio {with_ / without:.2f}")
    stage.row("the named document came first", f"{right} of {len(seconds[chooser])}")


if __name__ == "__main__":
    parser = stage.parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--documents", type=int, default=5000)
    uvloop.run(main(parser.parse_args()))
