"""What a program or a script can have been written against: names, signatures, commands and flags.

Run under a release, `python tests/release/surface.py` prints the file that holds that release's.
"""

import ast
import inspect
import json
from importlib import import_module
from pathlib import Path

import typer

import leafscar
from leafscar.cli.commands import app

_MARKS = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}


def modules():
    """But for the generated ones, which `buf breaking` holds, and those that run when they are imported."""
    for root in map(Path, leafscar.__path__):
        for path in root.rglob("*.py"):
            parts = path.relative_to(root).with_suffix("").parts
            if parts[0] != "v1" and parts[-1] not in ("__main__", "env"):
                yield ".".join(("leafscar", *parts)).removesuffix(".__init__"), ast.parse(path.read_text())


def public_names(body):
    for node in body:
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                names = [name]
            case ast.Assign([ast.Name("__all__")], value):
                names = ast.literal_eval(value)
            case ast.Assign([target]) | ast.AnnAssign(target, value=ast.expr()):
                names = [
                    e.id for e in ast.walk(target) if isinstance(e, ast.Name) and isinstance(e.ctx, ast.Store)
                ]
            case _:
                names = []
        for name in (name for name in names if not name.startswith("_") and name != "log"):
            yield name
            if isinstance(node, ast.ClassDef):
                methods = [
                    each for each in node.body if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)
                ]
                yield from (f"{name}.{method}" for method in public_names(methods))


def find(module, name):
    found = import_module(module)
    for part in name.split("."):
        found = getattr(found, part)
    return found


def parameters(found):
    """As in `a b= * c=`: in order, with `=` where one may be left out, and `*` before those that need a keyword."""
    if not (inspect.isfunction(found) or inspect.ismethod(found) or inspect.isclass(found)):
        return None
    try:
        return _spelled(inspect.signature(found))
    except ValueError:
        return None


def forms(found):
    """Its `parameters`, and those of an earlier release where it takes these too."""
    yield parameters(found) or ""
    if earlier := getattr(found.__init__ if inspect.isclass(found) else found, "released", None):
        yield "self " * (parameters(found).split()[0] == "self") + _spelled(earlier)


def _spelled(signature):
    words = []
    for each in signature.parameters.values():
        if each.kind == each.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        words.append(_MARKS.get(each.kind, "") + each.name + "=" * (each.default is not each.empty))
    return " ".join(words)


def commands(command=None, path="leafscar"):
    """Likewise for each command: its arguments in order, then its flags."""
    command = command or typer.main.get_command(app)
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    words = [f"argument{at}" + "=" * (not each.required) for at, each in enumerate(arguments)] + ["*"]
    for each in command.params:
        if each not in arguments:
            words += [
                f"{flag}{'' if each.is_flag else ':VALUE'}" + "=" * (not each.required) for flag in each.opts
            ]
            words += [f"{flag}=" for flag in each.secondary_opts]
    yield path, " ".join(words)
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{path} {name}")


if __name__ == "__main__":
    names = {
        module: {name: parameters(find(module, name)) for name in public_names(tree.body)}
        for module, tree in sorted(modules(), key=lambda pair: pair[0])
    }
    print(json.dumps({"commands": dict(commands()), "names": names}, indent=1))
