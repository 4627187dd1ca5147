"""The set-up in which Context-1 was trained and measured: Chroma's report of March 2026, and `pat-jj/harness-1`."""

import ast
from collections.abc import Callable, Iterator, Mapping

from leafscar.harness.tools import ARGUMENTS, PARALLEL
from leafscar.harness.wording import WordingError

SOURCE = "the published harness"
"""The `source` of a wording file that was made from the published harness."""
CHUNK_TOKENS = 512
EMBEDDER, RERANKER = "text-embedding-3-small", "Qwen3-Reranker-8B"
SETTINGS = {
    "budget_soft": 16_384,
    "budget_reject": 24_326,
    "budget_window": 32_268,
    "max_turns": 32,
    "temperature": 1.0,
    "top_p": 0.9,
}
RESULTS = {
    "trajectory recall": 0.739,
    "output recall": 0.641,
    "prune accuracy": 0.941,
    "turns": 5.2,
    "calls a turn": 2.56,
}

_PROMPTS = {
    "task": ("get_retrieval_subagent_prompt", ("{query}",)),
    "over_budget": ("get_retrieval_subagent_budget_exhausted_message", ("{used}", "{soft}")),
}


def is_context_1(name: str) -> bool:
    """Whether a served model's name or path is that of Context-1."""
    return "context-1" in name.lower().replace("_", "-")


def prompts_in(module: ast.Module) -> dict[str, str]:
    """From `prompts.py`: the task and the budget notice. Nothing is run: each function must return a text."""
    functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
    found = {}
    for part, (name, placeholders) in _PROMPTS.items():
        if name not in functions:
            raise WordingError(f"it has no function {name}")
        found[part] = _returned(functions[name], placeholders)
    return found


def rejection_in(module: ast.Module) -> dict[str, str]:
    """From `agent.py`: the error that a call gets in a full context."""
    for node in ast.walk(module):
        if (
            isinstance(node, ast.JoinedStr)
            and (source := ast.unparse(node))[2:].startswith("Error")
            and "threshold" in source
        ):
            return {"rejected": _text(node, lambda name: "{soft}" if "threshold" in name else "{used}")}
    raise WordingError("it has no error for a full context")


def tools_in(module: ast.Module) -> dict[str, object]:
    """From `tools.py`: what each `ToolSchema(...)` says of its tool and of its argument."""
    arguments = {**ARGUMENTS, PARALLEL: "tool_calls"}
    tools = {
        name: {"about": about, arguments[name]: parameters.get(arguments[name], {}).get("description", "")}
        for name, about, parameters in _schemas(module)
        if name in arguments
    }
    if missing := sorted(arguments.keys() - tools.keys()):
        raise WordingError(f"it has no schema for {missing[0]}")
    return {"tools": tools}


def _schemas(module: ast.Module) -> Iterator[tuple[str, str, Mapping[str, Mapping[str, str]]]]:
    for node in module.body:
        match node:
            case ast.Assign(value=ast.Call(ast.Name("ToolSchema"), keywords=keywords)):
                try:
                    given = {each.arg: ast.literal_eval(each.value) for each in keywords}
                    parameters = {name: dict(schema) for name, schema in given["parameters"].items()}
                    yield str(given["name"]), given["description"], parameters
                except (ValueError, KeyError, TypeError, AttributeError):
                    raise WordingError(f"the schema on line {node.lineno} is not plain data") from None


def _returned(function: ast.FunctionDef, placeholders: tuple[str, ...]) -> str:
    """The text that a function returns, with placeholders for its first arguments and defaults for the rest."""
    given = function.args
    defaults = [
        *zip(given.args[::-1], given.defaults[::-1], strict=False),
        *zip(given.kwonlyargs, given.kw_defaults, strict=True),
    ]
    values = {name.arg: str(value.value) for name, value in defaults if isinstance(value, ast.Constant)}
    values |= {name.arg: placeholder for name, placeholder in zip(given.args, placeholders, strict=False)}
    match function.body[ast.get_docstring(function) is not None :]:
        case [ast.Return(ast.expr() as text)]:
            return _text(text, values.get)
    raise WordingError(f"{function.name} does more than return a text")


def _text(node: ast.expr, value_of: Callable[[str], str | None]) -> str:
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.JoinedStr(parts):
            return "".join(_text(part, value_of) for part in parts)
        case ast.BinOp(left, ast.Add(), right):
            return _text(left, value_of) + _text(right, value_of)
        case ast.FormattedValue(name, -1, None) if (value := value_of(ast.unparse(name))) is not None:
            return value
    raise WordingError(f"line {node.lineno} is not plain text, and would have to be run")
