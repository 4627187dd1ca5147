"""The numbers in a plain text, in digits or in English words, each with its scale and its unit."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple


class Amount(NamedTuple):
    value: str
    unit: str


def _numbered(words: str, start: int, step: int = 1) -> dict[str, int]:
    return {word: start + step * at for at, word in enumerate(words.split())}


_SMALL = _numbered(
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen",
    0,
) | _numbered("twenty thirty forty fifty sixty seventy eighty ninety", 20, 10)
_ORDINALS = _numbered("first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth", 1)
_SCALES = {"hundred": 2, "thousand": 3, "lakh": 5, "million": 6, "crore": 7, "billion": 9, "trillion": 12}
_SHORT_SCALES = {
    "k": 3,
    "m": 6,
    "mm": 6,
    "mn": 6,
    "mio": 6,
    "millionen": 6,
    "millions": 6,
    "b": 9,
    "bn": 9,
    "mrd": 9,
}
_CURRENCIES = {
    "dollars": "$ us$ usd dollar dollars",
    "canadian dollars": "c$ ca$ cad",
    "australian dollars": "a$ au$ aud",
    "hong kong dollars": "hk$ hkd",
    "singapore dollars": "s$ sgd",
    "new zealand dollars": "nz$ nzd",
    "euros": "€ eur euro euros",
    "pounds": "£ gbp pound pounds",
    "yen": "¥ jpy yen cny rmb yuan",
    "francs": "chf franc francs",
    "rupees": "₹ inr rupee rupees",
}
_PERIODS = {unit: f"{unit} {unit}s" for unit in ("minute", "hour", "day", "week", "month", "year")}
_UNITS = {
    spelling: unit
    for unit, spellings in (_CURRENCIES | _PERIODS | {"percent": "% percent percentage pct"}).items()
    for spelling in spellings.split()
} | {"per cent": "percent", "cent": "cents", "cents": "cents"}
_SAME = {"year": (12, "month"), "week": (7, "day"), "hour": (60, "minute"), "dollars": (100, "cents")}


def _any_of(spellings: Iterable[str]) -> str:
    """A spelling that ends in a letter must end its word."""
    longest_first = sorted(spellings, key=len, reverse=True)
    return "|".join(re.escape(each) + (r"(?![a-z])" if each[-1].isalpha() else "") for each in longest_first)


_UNIT, _ONE_TO_NINETY, _SCALE = _any_of(_UNITS), _any_of(_SMALL), _any_of(_SCALES)
_CURRENCY = _any_of(
    spelling for spelling, unit in _UNITS.items() if unit in _CURRENCIES and len(spelling) <= 3
)
_AMOUNT = re.compile(
    rf"""(?: (?<![a-z]) (?P<currency>{_CURRENCY}) \s{{0,3}} \(? )?
    (?: (?P<code> \d{{1,9}} (?:\.\d{{1,2}}){{2,9}} (?!\d) | \d{{25,}} )
      | (?P<whole> \d{{1,3}} (?P<mark>[,.'\ ]) \d{{3}} (?:(?P=mark)\d{{3}}){{0,5}}
                 | \d\d?(?:,\d\d){{1,4}},\d{{3}} | \d+ | (?<![\w.])(?=\.\d) ) (?!\d)
        (?: [.,] (?P<fraction>\d{{1,12}}) (?!\d) )? (?: (?:st|nd|rd|th)\b )?
        (?: [\s-]? (?P<scale>{_SCALE}) | \ ? (?P<short>{_any_of(_SHORT_SCALES)}) )?
      | \b (?P<words> (?: {_ONE_TO_NINETY} | (?:half\ )?a(?=\ (?:{_SCALE})) )
                     (?: [\s-] (?:{_SCALE}) (?:,?\ (?:and\ )?(?:{_ONE_TO_NINETY}))?
                       | (?<=ty)[\s-] (?:{_ONE_TO_NINETY}) ){{0,12}} ) )
    (?: (?: \ ?\([$€£]?[\d.,]{{1,20}}%?\) | \) )? [\s-]{{0,2}}
        (?: (?:business|calendar|working|consecutive|full|us|u\.s\.)\s )?
        (?P<unit>{_UNIT}) (?!\ ?\d(?<=[$€£¥₹].)) )?""",
    re.VERBOSE,
)
_ANY_UNIT = re.compile(rf"(?<![a-z])(?:{_UNIT})|[$€£¥₹]")
_TABLE_SCALE = re.compile(
    r"\b(?:in|of) (?:\S{1,3} )?(thousand|million|billion)s\b|\((thousand|million|billion)s\b"
)
_ORDINAL = re.compile(rf"\b(?:{_any_of(_ORDINALS)})")
_STANDS_ALONE = re.compile(
    r"(?:^|[|\t:]|  ) ?[(+-]?$"
)  # Before a number in a table's cell, or after a label.
_RANGE = re.compile(rf" ?(?:-|to|or|and) ?(?:[\d.,]{{1,20}}|{_ONE_TO_NINETY}) ?-?(?P<unit>{_UNIT})")
_DIGITS = re.compile(r"\d+(?:[.,]\d+)*")


def stated_in(answer: str) -> Iterator[tuple[int, int, set[Amount]]]:
    """Each amount's start, end and readings. "One" with no unit is most often a pronoun."""
    for found in _AMOUNT.finditer(answer):
        if found[0] != "one":
            yield *found.span(), set(_readings(found))
        if repeated := found["words"] and _DIGITS.search(answer, found.end("words"), found.end()):
            yield (
                *repeated.span(),
                {each for again in _AMOUNT.finditer(repeated[0]) for each in _readings(again)},
            )


def supported_by(source: str) -> Iterator[Amount]:
    """An answer may drop a unit. To a number in a table it may add one that the source has elsewhere."""
    units = {_UNITS[each] for each in _ANY_UNIT.findall(source)}
    scales = {_SCALES[one or other] for one, other in _TABLE_SCALE.findall(source)}
    for found in _AMOUNT.finditer(source):
        parts = (
            found[0].split() if found["mark"] == " " else _DIGITS.findall(found[0]) if found["words"] else []
        )
        implied = _implied_units(found, units, is_table=bool(scales))
        for value, unit in (
            each for one in (found, *filter(None, map(_AMOUNT.search, parts))) for each in _readings(one)
        ):
            is_scalable = not found["code"] and not found["scale"] and (not unit or unit in _CURRENCIES)
            values = [value, *(_written(Decimal(value).scaleb(each)) for each in scales if is_scalable)]
            its_units = [unit, unit.rpartition(" ")[2]] if unit else implied  # Canadian dollars are dollars.
            yield from (Amount(each, its) for each in values for its in ("", *its_units))
    yield from (Amount(str(_ORDINALS[each]), "") for each in _ORDINAL.findall(source))


def _implied_units(found: re.Match[str], elsewhere: set[str], *, is_table: bool) -> set[str]:
    """The unit of the 30 in "thirty (30) days", in "30 to 60 days", or in a table's cell."""
    source, (start, end) = found.string, found.span()
    onwards = _RANGE.match(source, end)
    if spelling := found["currency"] or found["unit"] or (onwards and onwards["unit"]):
        return {_UNITS[spelling]}
    before = source[max(start - 4, 0) : start].rpartition("\n")[2]
    return elsewhere if is_table or _STANDS_ALONE.search(before) else set()


def _readings(found: re.Match[str]) -> Iterator[Amount]:
    unit = _UNITS.get(found["currency"] or found["unit"], "")
    if found["code"]:
        yield Amount(found["code"], "")
        return
    for value in _values(found):
        yield Amount(_written(value), unit)
        if unit in _SAME:
            factor, smaller = _SAME[unit]
            yield Amount(_written(value * factor), smaller)


def _values(found: re.Match[str]) -> list[Decimal]:
    """1.234 may be either of two numbers, and the M of 3M may be no scale."""
    if found["words"]:
        return [_spelt(found["words"])]
    whole, fraction = found["whole"], found["fraction"]
    numbers = [Decimal(f"0{re.sub(r'[^0-9]', '', whole)}.{fraction or 0}")]
    if whole.count(".") == 1 and not fraction:
        numbers = [Decimal(whole)] if whole[0] == "0" or found["scale"] else [Decimal(whole), *numbers]
    if len(whole) == 2 and found.string.endswith(("fy", "fy ", "fy'"), 0, found.start()):
        numbers.append(numbers[0] + 2000)
    scaled = [
        each.scaleb(_SCALES.get(found["scale"]) or _SHORT_SCALES.get(found["short"], 0)) for each in numbers
    ]
    return (
        [*scaled, *numbers] if found["short"] in ("k", "m", "mm", "b") and not found["currency"] else scaled
    )


def _spelt(words: str) -> Decimal:
    total, group = Decimal(0), Decimal(0)
    for word in re.findall("[a-z]+", words):
        if word == "hundred":
            group *= 100
        elif word in _SCALES:
            scale = _SCALES[word]
            total, group = (total + group.scaleb(scale) if group else total.scaleb(scale)), Decimal(0)
        elif word == "a":
            group = Decimal("0.5") if words.startswith("half") else Decimal(1)
        else:
            group += _SMALL.get(word, 0)
    return total + group


def _written(value: Decimal) -> str:
    return f"{value.normalize():f}"
