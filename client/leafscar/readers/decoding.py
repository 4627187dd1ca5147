"""Bytes to text, in the encoding that the caller names, or else in the one that chardet finds.

The libraries are imported when first needed: a client that ingests only dicts has neither.
"""

import codecs
import re
from collections.abc import Callable
from contextlib import suppress

from leafscar.distribution import extra
from leafscar.errors import InvalidArgument
from leafscar.readers.draft import well_formed

# chardet is sure if its best reading has this score, as sentences do, or this many times the score of any other.
_LEAST_SCORE, _LEAST_LEAD = 0.12, 1.35
_CONTROL = re.compile("[\x80-\x9f]")  # A reading that has one is no rival.
# What declares UTF-16 in ASCII is not UTF-16, and the other two are a browser's placeholders.
_EMPTY_DECLARATIONS = ("utf-16le", "utf-16be", "replacement", "x-user-defined")


def decode(
    data: bytes,
    declared: str | None = None,
    *,
    encoding: str | None = None,
    notice: Callable[[str], None] = lambda _: None,
) -> str:
    """The text, with no byte-order mark and with `\\n` for every line ending.

    `declared` is what the file says of itself, and `encoding` what the caller says. Unicode shows in the bytes,
    so that outweighs both. `notice` is told where the text may be wrong.
    """
    found, is_sure = _detect(data)
    charset = _declared_codec(declared) if declared else None
    if encoding:
        text = _decode_as(data, found if found.startswith("utf-8") and data.strip() else encoding)
    elif charset and not _belies(data, found, charset):
        text = data.decode(charset, "replace")
    else:
        text = _guessed(data, found, is_sure)
        if not found.startswith("utf-") and not data.isascii():
            notice(
                f"Its encoding is taken to be {found}. If letters come out wrong, name it with --encoding."
            )
    if "\ufffd" in text:
        notice("Some of its characters are damaged, and are read as \ufffd.")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def decode_escaped(text: str, encoding: str | None = None) -> str:
    """For a name, a header or a line that Python has read, keeping as surrogates what it could not."""
    if text == well_formed(text):
        return text
    data = text.encode("utf-8", "surrogateescape")
    return _decode_as(data, encoding) if encoding else _guessed(data, *_detect(data))


def wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32, if a file that begins so is in either. Those cannot be split into lines as bytes."""
    found, _ = _detect(head)
    return found if found.startswith(("utf-16", "utf-32")) else None


def codec_named(name: str) -> str:
    """Python's name for an encoding that Python or the web knows."""
    with suppress(LookupError, ValueError):
        "".encode(name)  # Refuses the codecs that are not for text.
        return codecs.lookup(name).name
    if codec := _declared_codec(name):
        return codec
    raise InvalidArgument(f"There is no encoding {name!r}. Try utf-8, utf-16, windows-1252 or shift_jis.")


def code_page(number: int) -> str | None:
    """Python's name for a code page of Windows, if it has one by that number."""
    with suppress(LookupError):
        return codecs.lookup(f"cp{number}").name
    return None


def likeliest(names: bytes) -> str:
    """For the names in an archive, which Windows writes in a code page of DOS. They are too short for a sure guess."""
    return _detect(names, dos=True)[0] or "cp437"


def not_in(encoding: str) -> InvalidArgument:
    return InvalidArgument(f"It has bytes that are not {encoding}. Name another --encoding, or none.")


def _belies(data: bytes, found: str, declared: str) -> bool:
    """A stray NUL is enough to suggest UTF-16 with no byte-order mark, so that belies nothing."""
    return found in ("utf-8", "utf-8-sig", "utf-16", "utf-32") or (
        declared == "utf-8" and bool(found) and not found.startswith("utf-")
    )


def _guessed(data: bytes, found: str, is_sure: bool) -> str:
    if not found:
        raise InvalidArgument(
            "It is binary data, not text. Check that its extension is right, or name its --encoding."
        )
    if not found.startswith("utf-") and not data.isascii():
        if _is_mostly_utf_8(data):
            raise _stray_byte(data)
        if not is_sure:
            raise InvalidArgument(
                "Its encoding is in doubt. Save it as UTF-8, or name it, as in --encoding windows-1252."
            )
    return data.decode(found, "replace")


def _is_mostly_utf_8(data: bytes) -> bool:
    """chardet would be sure of a code page for it, in which every accent but the stray one is garbled."""
    valid = data.decode("utf-8", "ignore")
    return len(valid) - len(valid.encode("ascii", "ignore")) >= len(data) - len(valid.encode())


def _stray_byte(data: bytes) -> InvalidArgument:
    line = data.decode("utf-8", "replace").partition("\ufffd")[0].count("\n") + 1
    return InvalidArgument(
        f"It is UTF-8 but for a stray byte on line {line:,}, so no --encoding fits. Mend that."
    )


def _decode_as(data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except UnicodeError:
        raise not_in(encoding) from None


def _detect(data: bytes, *, dos: bool = False) -> tuple[str, bool]:
    """The encoding, which is empty for binary data, and whether chardet is sure of it."""
    with extra("readers"):
        import chardet

    eras = chardet.EncodingEra
    best, *others = chardet.detect_all(
        data,
        ignore_threshold=True,
        encoding_era=eras.MODERN_WEB | (eras.DOS if dos else eras.LEGACY_ISO),
        max_bytes=len(data) or 1,  # The first accent may be on the last line.
        prefer_superset=False,  # It would read ISO 8859-2 as Windows-1250, which is none.
        exclude_encodings=["iso8859-15"],  # It would win over Windows-1252, and read ½ as œ.
        compat_names=False,
    )
    if not (found := best["encoding"]):
        # It takes text for binary if that begins as a bitmap does, or has a terminal's colours.
        is_text = b"\0" not in data and data == data.decode(errors="ignore").encode()
        return "utf-8" if is_text else "", True
    rivals = (each["encoding"] for each in others if each["confidence"] * _LEAST_LEAD > best["confidence"])
    readings = (data.decode(rival or found, "replace") for rival in rivals)
    return found, best["confidence"] >= _LEAST_SCORE or all(
        text == data.decode(found, "replace") or _CONTROL.search(text) for text in readings
    )


def _declared_codec(label: str) -> str | None:
    with extra("readers"):
        import webencodings

    found = webencodings.lookup(label)
    return found.codec_info.name if found and found.name not in _EMPTY_DECLARATIONS else None
