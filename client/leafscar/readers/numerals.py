"""A list item's number, in one of the styles that Word names."""

_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}

BY_EXAMPLE = {"a": "lowerLetter", "A": "upperLetter", "i": "lowerRoman", "I": "upperRoman"}
"""The styles as HTML and OpenDocument name them."""


def spell(number: int, style: str) -> str:
    if style.endswith("Letter") and 0 < number < 1000:
        repeats, letter = divmod(number - 1, 26)
        label = chr(ord("a") + letter) * (repeats + 1)
    elif style.endswith("Roman") and 0 < number < 4000:
        label = ""
        for numeral, worth in _ROMAN.items():
            repeats, number = divmod(number, worth)
            label += numeral * repeats
    else:
        label = {"none": "", "decimalZero": f"{number:02}"}.get(style, str(number))
    return label.upper() if style.startswith("upper") else label
