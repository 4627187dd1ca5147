"""The `demo` command."""

import typer
from rich.text import Text

from leafscar.cli import audit, evidence, sample, stack
from leafscar.cli.common import Destination, connect, console, counted
from leafscar.cli.steps import Steps, show_run

_CORPUS = "demo"


def demo(ctx: typer.Context) -> None:
    """Start the local stack, search a sample corpus, and show the record that the search leaves."""
    from leafscar.cli.sample import history
    from leafscar.readers import read_paths

    home = stack.local_stack().home
    _heading("Start PostgreSQL, OpenSearch and the service", "up")
    started = stack.start()
    address, token = home.connection()  # Whatever the variables name.
    ctx.obj = Destination(address, {"token": token, "tls": False})
    with connect(ctx) as client:
        _heading("Ingest the papers of a fictional bank", f"ingest {_CORPUS} FOLDER")
        client.ingest(_CORPUS, read_paths([sample.FOLDER]))
        corpus = client.get_corpus(_CORPUS)
        console.print(f"{counted(corpus.documents, 'document')} in {counted(corpus.chunks, 'chunk')}.")
        if not history.is_there(client, _CORPUS):
            history.make(client, _CORPUS)
            console.print(
                "Added a fictional history: searches, answers, an amendment, an erasure and a hold."
            )

        _heading("Ask what no one document answers", f'search {_CORPUS} "{sample.QUESTION}" --top-k 5')
        run = client.search(_CORPUS, sample.QUESTION, top_k=5, on_event=Steps().show)
    show_run(run)
    if run.policy == "builtin":
        console.print("That was the model-free policy. For Context-1, set LEAFSCAR_MODEL_URL.", style="dim")

    _heading("Read the audit trail", f"audit events {run.name}")
    audit.events(ctx, run.name)
    _heading("Check that nothing in the ledger was changed", "audit verify")
    evidence.verify(ctx)

    console.print("\nThe stack is still running. Next, try:", style="bold")
    for command in (
        f"audit context {run.name} --turn 2",
        f"audit report {run.name}",
        f"audit exposure {_CORPUS} {sample.EVIDENCE[-1]}",
        "ingest mine PATH...",
        "down",
    ):
        console.print(f"  leafscar {command}", style="cyan")
    if started.http_url:
        console.print(
            "\nOr open the console. This link works once, and `leafscar console` prints another:",
            style="bold",
        )
        stack.sign_in(ctx)


def _heading(title: str, command: str) -> None:
    console.print(Text.assemble((f"\n== {title}\n", "bold"), (f"$ leafscar {command}\n", "cyan")))
