"""Writes the tables of the docs that come from the code: `python -m tests.docs.reference`."""

import re
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import typer

from leafscar.cli.commands import app
from leafscar.limits import limit_of
from leafscar.operations.settings import Settings
from leafscar.v1.common_pb2 import Role
from tests.services.test_limits import INPUTS
from tests.support.site import METHODS

DOCS = Path(__file__).parents[2] / "docs"
SECTIONS = {  # By their first setting.
    "database_url": "Storage",
    "archive_url": "Archive and purge",
    "checkpoint_url": "Proof",
    "listen": "Listening and identity",
    "model_url": "Models that decide",
    "embedder": "Embedder and reranker",
    "budget_soft": "A run's limits",
    "max_runs": "Load and recovery",
    "metrics_listen": "Telemetry",
}


def table(*headings):
    return [f"| {' | '.join(headings)} |", "|---" * len(headings) + "|"]


def settings():
    for name, field in Settings.model_fields.items():
        if name in SECTIONS:
            yield from ("", f"### {SECTIONS[name]}", "", *table("`LEAFSCAR_…`", "Default", "Meaning"))
        default = str(field.default).lower() if isinstance(field.default, bool) else field.default
        shown = "required" if field.is_required() else "" if default in (None, "") else f"`{default}`"
        yield f"| `{name.upper()}` | {shown} | {field.description} |"


def rpcs():
    yield from table("Service", "RPC", "Needs one of")
    for name, method in METHODS.items():
        service = method.containing_service.name
        servicer = getattr(
            import_module(f"leafscar.doors.servicers.{service.removesuffix('Service').lower()}"), service
        )
        roles = [
            Role.Name(role).removeprefix("ROLE_").lower()
            for role in sorted(getattr(servicer, name).rule.roles)
        ]
        first = f"`{service}`" if method.index == 0 else ""
        yield f"| {first} | `{name}`{' (stream)' * method.server_streaming} | {', '.join(roles) or 'any caller'} |"


def limits():
    """Fields of one name that agree in every request share a row."""
    by_name, units = (
        defaultdict(set),
        {
            "items": "entries",
            "values": "values in all",
            "characters": "characters",
            "bytes": "bytes",
            "value": "",
        },
    )
    for field in INPUTS:
        limit = limit_of(field)
        figures = [
            f"{getattr(limit, kind):,} {unit}".strip() for kind, unit in units.items() if getattr(limit, kind)
        ]
        joint = "entries of" if limit.characters else "entries,"
        if said := limit.otherwise or ", ".join(figures).replace("entries,", joint):
            by_name[field.name].add((field.full_name.removeprefix("leafscar.v1."), said))
    found = set()
    for name, fields in by_name.items():
        asked = {(path, said) for path, said in fields if "Request." in path}
        alike = len(asked) > 1 and len({said for _, said in asked}) == 1
        found |= {(name if alike and (path, said) in asked else path, said) for path, said in fields}
    yield from table("Field", "Limit")
    yield from (
        f"| `{path}` | {said} |" for path, said in sorted(found, key=lambda row: ("." in row[0], row))
    )


def commands():
    yield from table("Command", "Does")
    for name, command in typer.main.get_command(app).commands.items():
        verbs = " " + "\\|".join(command.commands) if hasattr(command, "commands") else ""
        yield f"| `{name}{verbs}` | {command.help.splitlines()[0]} |"


def current(page):
    """The page's text, with each `<!-- generated: NAME -->` block written afresh."""

    def block(found):
        lines = {"settings": settings, "rpcs": rpcs, "commands": commands, "limits": limits}[found[1]]()
        return "\n".join([f"<!-- generated: {found[1]} -->", *lines, "<!-- end -->"])

    return re.sub(r"<!-- generated: (\w+) -->.*?<!-- end -->", block, page.read_text(), flags=re.DOTALL)


PAGES = DOCS / "configuration.md", DOCS / "api.md", DOCS / "limits.md"

if __name__ == "__main__":
    for page in PAGES:
        page.write_text(current(page))
