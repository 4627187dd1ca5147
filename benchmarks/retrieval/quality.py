"""`single-pass` and `builtin` on labelled sets, through the service, taking turns on each query.

python -m benchmarks.retrieval.quality BEIR_FOLDER... [--untitled] [--reranker NAME_OR_FOLDER]
"""

import asyncio
from pathlib import Path

from benchmarks.retrieval import stage
from leafscar.evaluation.beir import load_queries
from leafscar.evaluation.measures import summarize


async def measure(api, folder, options):
    corpus = await stage.load(api, folder, titles=not options.untitled)
    results = {policy: [] for policy in options.policies}
    for query in load_queries(folder):
        for policy, made in results.items():
            made.append(await stage.attempt(api, corpus, query, policy))
    for policy, made in results.items():
        summary = summarize([attempt for attempt, _, _ in made])
        figures = (f"{name} {100 * m.mean:.1f} ± {100 * m.standard_error:.1f}" for name, m in summary.items())
        stage.row(corpus, policy, *figures, f"median {stage.median_ms(s for _, _, s in made):.0f} ms")


async def main(options):
    with stage.servers(options.keep) as servers:
        async with stage.replica(servers, reranker=options.reranker) as api:
            for folder in options.folders:
                await measure(api, folder, options)


if __name__ == "__main__":
    parser = stage.parser(__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--policies", nargs="+", default=["single-pass", "builtin"])
    parser.add_argument("--untitled", action="store_true", help="leave the documents' titles out")
    parser.add_argument("--reranker")
    asyncio.run(main(parser.parse_args()))
