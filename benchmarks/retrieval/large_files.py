"""A 500-page PDF and a 15 MB text file, ingested, and a planted sentence found in each.

    python -m benchmarks.retrieval.large_files BEIR_FOLDER [--real-vectors]

Both files are the folder's sentences in random order, so that no two chunks are alike. The text file
would keep a core embedding for about twenty minutes, so its vectors are synthetic unless you ask for real ones.
"""

import asyncio
import random
import re
import secrets
import textwrap
import time
import zlib
from pathlib import Path

import numpy as np
import psutil

from benchmarks.retrieval import stage
from leafscar.client import AsyncClient
from leafscar.readers import read_paths
from leafscar.search.models.embedders import OnnxEmbedder
from tests.client.readers.files import pdf
from tests.support.site import ADMIN_TOKEN

PLANTED = "The quillwort demurrage rate is nine guineas a day."
PAGES, PLANTED_PAGE = 500, 417


class SyntheticPassages(OnnxEmbedder):
    _BASIS = np.linalg.qr(np.random.default_rng(0).normal(size=(384, 12)))[0]

    async def embed_passages(self, texts):
        mixes = (np.random.default_rng(zlib.crc32(text.encode())).normal(size=(1, 12)) for text in texts)
        return [(mix / np.linalg.norm(mix) @ self._BASIS.T).astype(np.float32) for mix in mixes]


def synthetic():
    return {"embedder": SyntheticPassages()}


def write_files(source, folder, megabytes):
    texts = (document.text for document in read_paths([source / "corpus.jsonl"]))
    sentences = [s for text in texts for s in re.split(r"(?<=\.) ", text) if s.isascii()]
    rng = random.Random(0)

    def paragraphs(characters):
        while characters > 0:
            yield (paragraph := " ".join(rng.choices(sentences, k=5)))
            characters -= len(paragraph) + 2

    pages = [textwrap.fill(" ".join(paragraphs(2500)), 90) for _ in range(PAGES)]
    pages[PLANTED_PAGE - 1] = f"{PLANTED}\n{pages[PLANTED_PAGE - 1]}"
    (folder / "long.pdf").write_bytes(pdf(pages))
    (folder / "long.txt").write_text("\n\n".join([*paragraphs(megabytes * 10**6), PLANTED]))
    return folder / "long.pdf", folder / "long.txt"


async def measure(client, process, path):
    corpus, start, peak = f"large-{secrets.token_hex(3)}", time.perf_counter(), 0
    ingest = asyncio.ensure_future(client.ingest(corpus, read_paths([path])))
    while not (await asyncio.wait([ingest], timeout=0.5))[0]:
        peak = max(peak, process.memory_info().rss // 10**6)
    assert not ingest.result().refused
    seconds, chunks = time.perf_counter() - start, (await client.get_corpus(corpus)).chunks
    run = await client.search(corpus, "quillwort demurrage rate", policy="single-pass")
    rank, hit = next((rank, hit) for rank, hit in enumerate(run.results, 1) if PLANTED in hit.text)
    found = f"found at rank {rank}, page {hit.page}, offset {hit.start}"
    stage.row(path.name, f"{chunks} chunks", f"{seconds:.0f} s", f"replica's peak {peak} MB", found)


async def main(options):
    with stage.servers(options.keep) as servers:
        long_pdf, long_text = write_files(options.folder, servers.folder, options.megabytes)
        for path, parts in ((long_text, dict if options.real_vectors else synthetic), (long_pdf, dict)):
            async with (
                stage.replica(servers, parts) as api,
                AsyncClient(api.address, token=ADMIN_TOKEN) as client,
            ):
                await measure(client, psutil.Process(api.service.pid), path)


if __name__ == "__main__":
    parser = stage.parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--real-vectors", action="store_true")
    parser.add_argument("--megabytes", type=int, default=15)
    asyncio.run(main(parser.parse_args()))
