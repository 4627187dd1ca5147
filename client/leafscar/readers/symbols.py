"""Characters of the Symbol and Wingdings fonts, which stand at the codes of other characters."""

_SYMBOL = dict(
    enumerate(
        " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_‾αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼",
        0x20,
    )
) | dict(enumerate("€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊〈®©™∑", 0xA0))
_FONTS = {
    "symbol": _SYMBOL,
    "wingdings": {
        **dict.fromkeys(b"\x6f\x70\x71\x72\xa8", "☐"),
        **dict(zip(b" \x28\x2a\x4a\x4c\x6c\x6d\x6e\x76\x78\x9f\xa1\xa4", " ☎✉☺☹●○■❖☒•○◉", strict=True)),
        **dict(zip(b"\xa7\xab\xd8\xdf\xe0\xe1\xe2\xe7\xe8\xfb\xfc\xfd\xfe", "▪★➢←→↑↓←→✗✓☒☑", strict=True)),
    },
    "wingdings 2": dict(zip(b" \x2a\xa3\x4f\x50\x51\x52\x53\x54", " ☐☐✗✓☒☑☒☒", strict=True)),
}


def is_symbolic(font: str) -> bool:
    return font.lower() in _FONTS


def in_font(text: str, font: str) -> str:
    """What the text shows in this font. A symbol that is not known becomes U+FFFD."""
    if (symbols := _FONTS.get(font.lower())) is None:
        return text
    codes = (ord(character) for character in text)  # Word moves them up to U+F000.
    return "".join(
        symbols.get(code & 0xFF, "\ufffd")
        if code >> 8 in (0, 0xF0) and code >= 0x20 and code != 0xA0
        else chr(code)
        for code in codes
    )
