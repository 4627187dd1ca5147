"""Bytes to text, in the encoding that the caller names, or else in the one that chardet finds.

The libraries are imported when first needed: a client that ingests only dicts has neither.
"""

import codecs
from collections.abc import Sequence
from contextlib import suppress

from leafscar.distribution import extra
from leafscar.errors import InvalidArgument
from leafscar.readers.draft import well_formed

_WIDE = ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_UNICODE = ("utf-8", "utf-8-sig", *_WIDE)
_USUAL = (*_UNICODE, "ascii", "cp1252")
_PLAIN_TO_SEE = ("utf-8", "utf-8-sig", "utf-16", "utf-32", "ascii", "cp1252")  # UTF-16 only by its mark.
# Thai and the other Latin code pages are left out, as chardet takes many a western table for them.
_OTHER_SCRIPTS = (
    "big5hkscs", "cp932", "cp949", "euc_jis_2004", "gb18030",
    "cp1251", "cp1253", "cp1255", "cp1256", "koi8-r", "koi8-u",
)  # fmt: skip
_LEAST_CONFIDENCE = 0.1  # Below it, another script is more often a stray accent among figures.
# What declares UTF-16 in ASCII is not UTF-16, and the other two are a browser's placeholders.
_EMPTY_DECLARATIONS = ("utf-16le", "utf-16be", "replacement", "x-user-defined")


def decode(data: bytes, declared: str | None = None, *, encoding: str | None = None) -> str:
    """The text, with no byte-order mark and with `\\n` for every line ending.

    `declared` is what the file says of itself. `encoding` is what the caller says, and overrides all else.
    """
    text = _decode_as(data, encoding) if encoding else decode_narrow(data, declared)
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def decode_narrow(data: bytes, declared: str | None = None) -> str:
    """The text as it stands. Unicode shows in the bytes, so that outweighs what is declared."""
    charset = _declared_codec(declared) if declared else None
    found, confidence = _detect(data, _PLAIN_TO_SEE if charset else _USUAL + _OTHER_SCRIPTS)
    if charset and found not in _UNICODE and not (found and charset == "utf-8"):
        return data.decode(charset, "replace")
    if found is None:
        raise InvalidArgument(
            "It is binary data, not text. Check that its extension is right, or name its --encoding."
        )
    if found in _OTHER_SCRIPTS and confidence < _LEAST_CONFIDENCE:
        raise InvalidArgument(
            "Its encoding is in doubt. Save it as UTF-8, or name it, as in --encoding windows-1252."
        )
    return data.decode(found, "replace")


def decode_escaped(text: str, encoding: str | None = None) -> str:
    """For a name, a header or a line that Python has read, keeping as surrogates what it could not."""
    if text == well_formed(text):
        return text
    data = text.encode("utf-8", "surrogateescape")
    return _decode_as(data, encoding) if encoding else decode_narrow(data)


def wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32, if a file that begins so is in either. Those cannot be split into lines as bytes."""
    found, _ = _detect(head, _USUAL)
    return found if found in _WIDE else None


def codec_named(name: str) -> str:
    """Python's name for an encoding that Python or the web knows."""
    with suppress(LookupError, ValueError):
        "".encode(name)  # Refuses the codecs that are not for text.
        return codecs.lookup(name).name
    if codec := _declared_codec(name):
        return codec
    raise InvalidArgument(f"There is no encoding {name!r}. Try utf-8, utf-16, windows-1252 or shift_jis.")


def not_in(encoding: str) -> InvalidArgument:
    return InvalidArgument(f"It has bytes that are not {encoding}. Name another --encoding, or none.")


def _decode_as(data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except UnicodeError:
        raise not_in(encoding) from None


def _detect(data: bytes, candidates: Sequence[str]) -> tuple[str | None, float]:
    """The encoding, or None for binary data, and chardet's confidence in it."""
    with extra("readers"):
        import chardet

    found = chardet.detect(
        data,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        include_encodings=candidates,
        max_bytes=len(data) or 1,  # The first accent may be on the last line.
        prefer_superset=True,
        compat_names=False,
    )
    return found["encoding"], found["confidence"]


def _declared_codec(label: str) -> str | None:
    with extra("readers"):
        import webencodings

    found = webencodings.lookup(label)
    return found.codec_info.name if found and found.name not in _EMPTY_DECLARATIONS else None
