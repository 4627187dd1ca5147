"""What a cell's text looks like: a figure, a date, or words that could be a column's name."""

import re
from functools import lru_cache

_CURRENCY = "$€£¥₹"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_NOTE = r"(?:[ ]?(?:\^[\d,]+|\(\w\)|\*+))?"  # A footnote's mark.
# The first that matches counts.
_KINDS = re.compile(
    rf"""(?:
      (?P<unit>    \(?[{_CURRENCY}]?[ ]?['’]?000s?\)? )
    | (?P<period>  (?:19|20)\d\d | \d{{1,4}}[ ]?[-–/][ ]?\d{{1,4}} | [<>][ ]?\d{{1,3}} | \d{{1,3}}\+ )
    | (?P<date>    \d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}\b.{{0,30}}
                 | {_MONTH}[ ]\d\d?,?[ ]\d{{4}} | \d\d?[ -]{_MONTH}[ -]\d{{2,4}} )
    | (?P<percent> [-−+(]?[\d.,]*\d\)?[ ]?%\)? )
    | (?P<number>  [\W_]*+\d[\W\d_]*+ | [-−(]?(?:US|[ACR])?[{_CURRENCY}][ (]*\d[\d.,]*+\)?(?:[ ]?[a-z]+)?
                 | (?-i:[-−]?\d[\d.,]*+[ ][A-Z]{{3}} | [A-Z]{{3}}[ ]\d{{1,3}}[.,]\d[\d.,]*+) )
    | (?P<address> [\w.+-]++@[\w.-]+ | https?://\S+ )
    ){_NOTE}""",
    re.VERBOSE | re.IGNORECASE,
)
_NO_VALUE = re.compile(r"\W*|#?n/?a|n\.?m\.?|none|null|nil|tb[acd]|unknown|pending", re.IGNORECASE)
_USUAL_NAME = re.compile(
    r"""(?:address|amount|answer|balance|branch|category|city|client|code|comment|company|contact|cost|country
    |customer|date|definition|department|description|detail|e-?mail|employee|fee|grade|id|item|location|manager
    |meaning|name|note|number|office|owner|phone|price|priority|product|project|qty|quantity|question|rate
    |reference|region|remark|response|result|role|score|site|status|supplier|task|team|title|total|type|value
    |vendor)s?""",
    re.VERBOSE | re.IGNORECASE,
)
_ROLE = re.compile("client|contact|customer|employee|manager|owner|supplier|vendor", re.IGNORECASE)
_LONGEST = 80
TICKS = frozenset("☐☑☒✓✔✗")

# A financial statement gives these a cell of their own, so that its digits line up.
OPENERS = frozenset((*_CURRENCY, "US$", "(", *(f"{sign}(" for sign in _CURRENCY)))
CLOSERS = frozenset((")", "%", ")%", "%)"))
SIGNS = OPENERS | CLOSERS


def kind(text: str) -> str:
    """`number`, `percent`, `date`, `period` or `address`. Words have none."""
    return _kind(text) if len(text) <= _LONGEST else ""


@lru_cache(maxsize=4096)
def _kind(text: str) -> str:
    found = _KINDS.fullmatch(text)
    return found.lastgroup or "" if found and not found["unit"] else ""


def is_figure(text: str) -> bool:
    """A year or a date may name a column. A figure does not."""
    return kind(text) in ("number", "percent")


def is_filler(text: str) -> bool:
    """Such as a dash or `n/a`, which stands in a column of any kind."""
    return bool(_NO_VALUE.fullmatch(text))


def is_full_name(text: str) -> bool:
    """Such as `Ada Byron`, and not `Job Title`."""
    words = text.split() if len(text) <= _LONGEST else []
    return 1 < len(words) <= 3 and text.istitle() and not any(map(is_usual_name, words))


def is_role(text: str) -> bool:
    """A usual name that is also a value, as in `Ada, Leeds, Manager`."""
    return bool(_ROLE.fullmatch(text))


def is_usual_name(text: str) -> bool:
    """An English word that far more often names a column, or labels a value, than it is one."""
    return bool(_USUAL_NAME.fullmatch(text))
