"""Commands that refuse a second value for an option that takes one. Typer would keep only the last."""

from copy import copy
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _check(ctx, args)
        return super().parse_args(ctx, args)


class _Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _check(ctx, args)
        return super().parse_args(ctx, args)


def refuse_repeats(app: typer.Typer) -> None:
    """Applies to every command that is registered under `app`, however deep."""
    app.info.cls = _Group
    for command in app.registered_commands:
        command.cls = _Command
    for group in app.registered_groups:
        if group.typer_instance:
            refuse_repeats(group.typer_instance)


def _check(ctx: typer.Context, args: list[str]) -> None:
    """Parses the line as if every option could be repeated. The values are not shown: one may be a token."""
    options = [each for each in ctx.command.params if isinstance(each, TyperOption) and not each.multiple]
    parser = ctx.command.make_parser(ctx)
    for option in map(copy, options):
        option.multiple = True
        option.add_to_parser(parser, ctx)
    given, _, _ = parser.parse_args(list(args))
    for option in options:
        if len(set(given.get(option.name or "", ()))) > 1:
            names = " / ".join((*option.opts, *option.secondary_opts))
            ctx.fail(f"{names} takes one value, and was given several.")
