"""`trial` and `wording`: for someone who has Context-1's weights."""

import ast
import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

import typer

from leafscar.cli.common import JsonFlag, connect, console, counted, errors, one_line, print_table
from leafscar.cli.evaluate import LabelledSet, Limit, ensure_corpus, labelled, play, write
from leafscar.errors import InvalidArgument
from leafscar.evaluation.measures import conduct, summarize
from leafscar.harness import published
from leafscar.harness.wording import WordingError, parse_wording

_REPORTED = ("trajectory recall", "output recall", "prune accuracy")
_SOURCES: Mapping[str, Callable[[ast.Module], Mapping[str, object]]] = {
    "prompts.py": published.prompts_in,
    "agent.py": published.rejection_in,
    "tools.py": published.tools_in,
}
_MOST_SOURCE_BYTES = 2_000_000


def trial(
    ctx: typer.Context,
    folder: LabelledSet,
    corpus: Annotated[
        str | None, typer.Option(help="By default, named after the folder, with the published chunk size.")
    ] = None,
    limit: Limit = None,
    at_once: Annotated[int, typer.Option(min=1, max=64, metavar="N", help="Concurrent searches.")] = 8,
    as_json: JsonFlag = False,
) -> None:
    """Run Context-1 on labelled queries, and compare its figures with those that Chroma published."""
    file, _, queries = labelled(folder, limit)
    corpus = corpus or "-".join(["trial", *re.findall(r"[a-z0-9]+", file.resolve().parent.name.lower()[:50])])
    with connect(ctx) as client:
        ensure_corpus(client, corpus, file.with_name("corpus.jsonl"), published.CHUNK_TOKENS)
        played = play(client, corpus, queries, at_once, policy="context-1")
    attempts = [each.attempt for each in played]
    scores, failed = summarize(attempts), sum(each.run is None for each in played)
    measures = {name: scores[name] for name in _REPORTED if name in scores} | conduct(attempts)
    served = sorted({turn.served.root or turn.served.id for attempt in attempts for turn in attempt.turns})
    is_real = bool(served) and all(map(published.is_context_1, served))
    if as_json:
        about = {
            "corpus": corpus,
            "queries": len(queries),
            "failed": failed,
            "served": served,
            "isContext1": is_real,
        }
        print(
            json.dumps(
                about
                | {name: each.mean for name, each in measures.items()}
                | {"published": published.RESULTS}
            )
        )
    else:
        console.print(
            one_line(f"{counted(len(queries), 'run')} on {corpus}, {failed} failed, by {', '.join(served)}")
        )
        if not is_real:
            console.print("That is not Context-1: these figures are a stand-in's.", style="bold yellow")
        rows = (
            (
                name,
                f"{m.mean:.3f}",
                f"± {m.standard_error:.3f}",
                f"{m.size:,}",
                str(published.RESULTS.get(name, "")),
            )
            for name, m in measures.items()
        )
        print_table(("Measure", "Here", "Std. error", "Sample", "Published"), rows, empty="")
        console.print(
            "Chroma's figures are from its own sets. `leafscar doctor` lists how this set-up differs.",
            style="dim",
        )
    if failed:
        raise typer.Exit(1)


def wording(
    checkout: Annotated[Path, typer.Argument(metavar="CHECKOUT", help="Your checkout of pat-jj/harness-1.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE")] = Path("wording.json"),
) -> None:
    """Make a wording file with the prompts that Context-1 was trained on. The checkout is parsed, and never run."""
    folder = checkout / "harness" if (checkout / "harness").is_dir() else checkout
    found: dict[str, object] = {"source": published.SOURCE}
    for name, read in _SOURCES.items():
        path = folder / name
        try:
            if not path.is_file():
                raise WordingError(
                    "there is no such file. Give the root of a checkout of the published harness"
                )
            if path.stat().st_size > _MOST_SOURCE_BYTES:
                raise WordingError(f"it has over {_MOST_SOURCE_BYTES:,} bytes")
            found |= read(ast.parse(path.read_bytes()))
            parse_wording(found)
        except (OSError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise InvalidArgument(f"{path} cannot be used: {error}.") from None
    write(output, [json.dumps(found, indent=2), "\n"])
    errors.print(one_line(f"Wrote {output}. Start the service with LEAFSCAR_WORDING_FILE={output.resolve()}"))
