"""Labels in one field of a form: `matter=17, client="Smith, Jones"`. What is in double quotes is a JSON string."""

import re

import orjson

from leafscar.errors import InvalidArgument

_QUOTED = r'"(?:[^"\\]|\\.)*+"\s*+'
_PAIR = re.compile(rf"\s*+({_QUOTED}|[^,=]*+)=\s*+({_QUOTED}|[^,]*+)(?:,[,\s]*+|\Z)")
_PLAIN = re.compile(r'[^,="]+')
_HOW = (
    "Write each label once, as KEY=VALUE, with commas between. "
    'Put a value that has a comma in double quotes: `matter=2024-017, client="Smith, Jones"`.'
)


def parse(text: str) -> dict[str, str]:
    labels, at = dict[str, str](), 0
    while at < len(text):
        if not (pair := _PAIR.match(text, at)):
            raise InvalidArgument(_HOW)
        key, value = (_unquoted(part.strip()) for part in pair.groups())
        if key in labels or not (key and value):
            raise InvalidArgument(_HOW)
        labels[key], at = value, pair.end()
    return labels


def written(label: tuple[str, str]) -> str:
    """So that `parse` gives it back."""
    return "=".join(part if _is_plain(part) else orjson.dumps(part).decode() for part in label)


def _is_plain(part: str) -> bool:
    return bool(_PLAIN.fullmatch(part)) and part.isprintable() and part == part.strip()


def _unquoted(part: str) -> str:
    try:
        return str(orjson.loads(part)) if part.startswith('"') else part
    except orjson.JSONDecodeError:
        raise InvalidArgument(_HOW) from None
