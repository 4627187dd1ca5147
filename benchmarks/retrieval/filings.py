"""How much of the evidence in company filings a search returns, without a glossary and with one.

    python -m benchmarks.retrieval.filings FOLDER

FOLDER has pdfs/, glossary.txt, and questions.jsonl, whose evidence is a document, a page and some of that page's text.
A question scores the share of its evidence's distinct words and figures that come from that page, within the first
8,000 characters.
"""

import asyncio
import json
import re
from pathlib import Path

from benchmarks.retrieval import stage
from leafscar.client import AsyncClient
from leafscar.evaluation.measures import Measure
from leafscar.readers import read_paths

CHARACTERS = 8000
TERM = re.compile(r"[a-z]{3,}|\d+(?:[.,]\d+)*")


def placed(document, page, text):
    return {(document, page, term) for term in TERM.findall(text.lower())}


def recall(evidence, results):
    missing = set().union(*(placed(each["document"], each["page"], each["text"]) for each in evidence))
    total, read = len(missing), 0
    for result in results:
        missing -= placed(result.document_id, result.page, result.text[: max(CHARACTERS - read, 0)])
        read += len(result.text)
    return 1 - len(missing) / total


async def main(options):
    questions = [json.loads(line) for line in (options.folder / "questions.jsonl").read_text().splitlines()]
    with stage.servers(options.keep) as servers:
        async with stage.replica(servers) as api, AsyncClient(api.address, token=api.token) as client:
            await client.ingest("filings", read_paths(options.folder / "pdfs"))
            for glossary in ("", (options.folder / "glossary.txt").read_text()):
                await client.set_glossary("filings", glossary)
                for policy in ("single-pass", "builtin"):
                    runs = [
                        await client.search("filings", each["question"], policy=policy) for each in questions
                    ]
                    found = Measure.of(
                        [recall(q["evidence"], run.results) for q, run in zip(questions, runs, strict=True)]
                    )
                    name = "with the glossary" if glossary else "no glossary"
                    stage.row(policy, name, f"{100 * found.mean:.1f} ± {100 * found.standard_error:.1f}")


if __name__ == "__main__":
    parser = stage.parser(__doc__)
    parser.add_argument("folder", type=Path)
    asyncio.run(main(parser.parse_args()))
