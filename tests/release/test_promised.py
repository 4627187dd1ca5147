"""The commands, flags and Python names that a release's user docs show are still there. All else may change."""

import inspect
import pkgutil
from pathlib import Path

import typer

from leafscar.cli.commands import app

# Each name, and the keywords that the docs give it.
NAMES = {
    "client:Client": "address token tls ca_file cert_file key_file patience token_file",
    "client:pages": "timeout",
    "readers:read_paths": "encoding ocr ocr_language processes readers denied metadata manifest",
    "langchain:LeafscarRetriever": "",
    "llama_index:LeafscarRetriever": "",
    "distribution:NotInstalled": "",
    **{
        f"errors:{name}": ""
        for name in (
            *(
                "LeafscarError",
                "InvalidArgument",
                "NotFound",
                "Unauthenticated",
                "PermissionDenied",
                "Unavailable",
            ),
            *("DeadlineExceeded", "ResourceExhausted", "IdReused", "RunFailed", "RunCancelled"),
            *("FailedPrecondition", "Erased", "ErasureBlocked", "LedgerBroken"),
        )
    },
    **{
        f"client:{client}.{method}": keywords
        for client in ("Client", "AsyncClient")
        for method, keywords in {
            "search": "policy filters top_k labels purpose as_of budget request_id on_event timeout "
            "follows per_document",
            "ingest": "sync prefix clear_metadata dry_run analyzer chunk_tokens timeout",
            "reindex": "analyzer chunk_tokens candidate on_progress timeout",
            "on_behalf_of": "groups",
            "record_answer": "model prompt timeout",
            "record_feedback": "answer timeout",
            **dict.fromkeys(("glossary", "set_glossary"), "timeout"),
            **dict.fromkeys(("get_run", "watch", "cancel", "fork", "open_run"), "timeout"),
            **dict.fromkeys(("corpora", "get_corpus", "delete_corpus"), "timeout"),
            **dict.fromkeys(("documents", "get_document", "delete_documents"), "timeout"),
        }.items()
    },
    **{
        f"client:AsyncOpenRun.{tool}": "call_id timeout"
        for tool in ("search", "grep", "read", "prune", "call")
    },
    "client:AsyncOpenRun.read": "around call_id timeout",
}


def test_every_documented_command_keeps_its_flags():
    lost = []
    for line in Path(__file__).with_name("commands.txt").read_text().splitlines():
        command, (_, *words) = typer.main.get_command(app), line.split()
        for word in words:
            if not word.startswith("-"):
                command = command.commands[word]
            elif not any(word in (*each.opts, *each.secondary_opts) for each in command.params):
                lost.append((command.name, word))
    assert lost == []


def test_every_documented_python_name_keeps_its_keywords():
    lost = {}
    for name, keywords in NAMES.items():
        found = pkgutil.resolve_name(f"leafscar.{name}")
        if keywords:
            parameters = inspect.signature(found).parameters
            takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
            lost[name] = (
                set() if takes_any and inspect.isclass(found) else set(keywords.split()) - set(parameters)
            )
    assert {name: keywords for name, keywords in lost.items() if keywords} == {}
