"""The table of commands, and the options that all of them take."""

from pathlib import Path
from typing import Annotated, Any

import typer

from leafscar.cli import (
    access,
    answers,
    archive,
    audit,
    backtests,
    backups,
    context1,
    corpus,
    demo,
    evaluate,
    evidence,
    holds,
    ingest,
    intake,
    operate,
    retention,
    review,
    search,
    stack,
    sweeps,
)
from leafscar.cli.common import Destination, warn
from leafscar.cli.repeats import refuse_repeats
from leafscar.distribution import version

_COMMANDS: dict[str, dict[str, Any]] = {
    "On this machine": {
        "demo": demo.demo,
        "up": stack.up,
        "down": stack.down,
        "status": stack.status,
        "console": stack.sign_in,
        "backup": backups.backup,
        "restore": backups.restore,
    },
    "Search": {
        "ingest": ingest.ingest,
        "search": search.search,
        "answer": answers.answer,
        "feedback": answers.feedback,
        "eval": evaluate.evaluate,
        "mcp": operate.mcp,
        "corpus": corpus.corpus_app,
        "document": corpus.document_app,
        "run": search.run_app,
    },
    "Audit": {
        "verify": evidence.verify_bundle,
        "review": review.review,
        "judge": review.judge,
        "fork": search.fork,
        "audit": audit.app,
    },
    "Govern": {
        "erase": retention.erase,
        "erase-run": retention.erase_run,
        "erase-found": sweeps.erase_found,
        "erase-user": sweeps.erase_user,
        "dispose": sweeps.dispose,
        "backtest": backtests.backtest,
        "approve": backtests.approve,
        "retention": holds.retention,
        "hold": holds.hold_app,
        "access": access.access_app,
        "api-key": access.api_key_app,
    },
    "Operate": {
        "serve": operate.serve,
        "intake": intake.intake,
        "migrate": operate.migrate,
        "doctor": operate.doctor,
        "trial": context1.trial,
        "wording": context1.wording,
        "archive": archive.archive,
        "rebuild": operate.rebuild,
        "recover": backups.recover,
        "checkpoints": operate.checkpoints_app,
        "keys": operate.keys_app,
    },
}

_CALL_NO_SERVICE = (
    *("demo", "up", "down", "status", "backup", "restore"),
    *("verify", "serve", "migrate", "checkpoints", "keys", "wording"),
)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode="markdown",
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"leafscar {version()}")
        raise typer.Exit


@app.callback()
def _options(
    ctx: typer.Context,
    address: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="The service, if not the local stack. LEAFSCAR_ADDRESS"),
    ] = None,
    token: Annotated[str | None, typer.Option(help="An API key or OIDC token. LEAFSCAR_TOKEN")] = None,
    token_file: Annotated[
        Path | None, typer.Option(help="A file with the token, read for each request. LEAFSCAR_TOKEN_FILE")
    ] = None,
    tls: Annotated[bool | None, typer.Option(help="On by default, except on loopback. LEAFSCAR_TLS")] = None,
    ca_file: Annotated[
        Path | None, typer.Option(help="The CA that signed the service's certificate. LEAFSCAR_CA_FILE")
    ] = None,
    cert_file: Annotated[
        Path | None, typer.Option(help="Your certificate, for mutual TLS. LEAFSCAR_CLIENT_CERT_FILE")
    ] = None,
    key_file: Annotated[
        Path | None, typer.Option(help="Your certificate's private key. LEAFSCAR_CLIENT_KEY_FILE")
    ] = None,
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Agentic search, with a provable record of all that the agent saw, pruned and returned.

    New here? Run `leafscar demo`.
    """
    credentials = {
        "token": token,
        "token_file": token_file,
        "tls": tls,
        "ca_file": ca_file,
        "cert_file": cert_file,
        "key_file": key_file,
    }
    ctx.obj = Destination(address, credentials)
    given = [name for name, value in {"address": address, **credentials}.items() if value]
    if given and ctx.invoked_subcommand in _CALL_NO_SERVICE:
        options = ", ".join(f"--{name.replace('_', '-')}" for name in given)
        warn(f"`{ctx.invoked_subcommand}` works on this machine, and makes no use of {options}.")


for panel, commands in _COMMANDS.items():
    for name, command in commands.items():
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=panel)
        else:
            app.command(name, rich_help_panel=panel)(command)
refuse_repeats(app)
