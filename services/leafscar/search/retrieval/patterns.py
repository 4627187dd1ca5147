r"""Grep patterns: RE2, so that no pattern takes more than linear time, made right for all scripts.

RE2's `\w`, `\d`, `\s` and `\b` know only ASCII. The first three are rewritten as Unicode classes. `\b`
cannot be, so the text is rewritten instead: each character goes between two ASCII stand-ins, which are
what `\b` then sees.
"""

import re
import unicodedata
from typing import Any

import re2

from leafscar.corpus.text.folding import Table, fold
from leafscar.errors import InvalidArgument
from leafscar.search.retrieval.regex_syntax import Clauses, Token, required_literals, tokenize

MAX_PATTERN_CHARACTERS = 4096
_MAX_CLAUSES = 6
# Compiling holds the GIL, and `\w` for all scripts takes 1,500 instructions. This allows about 100 of those.
_MAX_PROGRAM_BYTES = 2 << 20

_WORD = r"\pL\pN\pM\p{Pc}"
_NOT_WORD = r"\p{Pd}\p{Ps}\p{Pe}\p{Pi}\p{Pf}\p{Po}\pS\pZ\pC"
_INSIDE_SET = {r"\w": _WORD, r"\W": _NOT_WORD, r"\d": r"\p{Nd}", r"\D": r"\P{Nd}", r"\s": r"\s\pZ"}
_ALONE = {escape: f"[{members}]" for escape, members in _INSIDE_SET.items()} | {
    r"\W": f"[^{_WORD}]",
    r"\S": r"[^\s\pZ]",
}
# Scripts that put no spaces between words, where a word may begin at any character.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "IDEOGRAPHIC", "THAI", "LAO", "KHMER")


def _kind(character: str) -> str:
    """What stands in for a character: `_` in a word, `i` in an unspaced script, a newline, or a space."""
    category = unicodedata.category(character)
    if category[0] in "LNM" or category == "Pc":
        return "i" if unicodedata.name(character, "").startswith(_UNSPACED) else "_"
    return "\n" if character == "\n" else " "


_KINDS = Table(_kind)


class Pattern:
    """A case-insensitive pattern, in which `^` and `$` match at each line."""

    required: Clauses
    """Literals that `fold(text)` has wherever the pattern matches. They may hold LIKE's `%`, `_` and `\\`."""

    def __init__(self, source: str) -> None:
        self._ascii = _compile(source)
        tokens = [_for_all_scripts(token) for token in tokenize(source)]
        self.required = required_literals(tokens, fold)[:_MAX_CLAUSES]
        self._unbounded = _compile("".join("(?:)" if kind == "boundary" else text for kind, text in tokens))
        self._bounded = None
        if any(token.kind == "boundary" for token in tokens):
            padded = (
                f"(?:(?s:.){text}(?s:.))" if kind in ("literal", "set") else text for kind, text in tokens
            )
            self._bounded = _compile(rf"\A(?s:...)*(?:{''.join(padded)})")

    def search(self, text: str) -> bool:
        if text.isascii():
            return self._ascii.search(text.encode()) is not None
        text = unicodedata.normalize("NFC", text)
        if self._unbounded.search(text.encode(errors="replace")) is None:
            return False
        return (
            self._bounded is None or self._bounded.search(_padded(text).encode(errors="replace")) is not None
        )


def compile_pattern(pattern: str) -> Pattern:
    """Raises InvalidArgument, with a message that tells a model how to fix the pattern."""
    if not pattern:
        raise InvalidArgument("The pattern is empty. Give a regular expression, such as: notice period")
    if len(pattern) > MAX_PATTERN_CHARACTERS:
        raise InvalidArgument(
            f"The pattern has {len(pattern):,} characters, and the limit is {MAX_PATTERN_CHARACTERS:,}. "
            "Split it into several."
        )
    text = unicodedata.normalize("NFC", pattern.encode(errors="replace").decode())
    return Pattern(re.sub(r"\\(?:Q(.*?)(?:\\E|\Z)|u([0-9a-fA-F]{4})|.)", _as_re2, text, flags=re.DOTALL))


def _as_re2(escape: re.Match[str]) -> str:
    """Spells Python's escapes as RE2 does, and quoted text as plain literals."""
    if escape[1] is not None:
        return re.sub(r"[!-/:-@\[-^`{-~]", r"\\\g<0>", escape[1])
    if escape[2]:
        return rf"\x{{{escape[2]}}}"
    return {r"\Z": r"\z", r"\C": "(?s:.)"}.get(escape[0], escape[0])


def _compile(source: str) -> Any:
    options = re2.Options()
    options.case_sensitive = False
    options.never_capture = True
    options.log_errors = False
    options.max_mem = _MAX_PROGRAM_BYTES
    try:
        return re2.compile(f"(?m){source}".encode(), options)
    except re2.error as error:
        raise InvalidArgument(_explain(error.args[0].decode(errors="replace"), source)) from None
    finally:
        re2.purge()  # Its cache would keep 128 programs, however large.


def _explain(cause: str, source: str) -> str:
    if re.search(r"\(\?<?[=!]", source):
        return "Lookahead and lookbehind are not supported. Match the neighbouring text itself."
    if re.search(r"escape sequence: \\[1-9]", cause):
        return "Backreferences are not supported. Write the repeated text out."
    if "too large" in cause or "repetition size" in cause:
        return "The pattern repeats too much. Use smaller counts, or * and +."
    return (
        f"The pattern is not a valid regular expression ({cause.partition(':')[0]}). "
        r"Put a backslash before any of \ . + * ? ( ) [ ] { } ^ $ | that is meant as text."
    )


def _for_all_scripts(token: Token) -> Token:
    if token.kind != "set":
        return token
    if token.text in _ALONE:
        return Token("set", _ALONE[token.text])
    return Token("set", re.sub(r"\\.", lambda escape: _INSIDE_SET.get(escape[0], escape[0]), token.text))


def _padded(text: str) -> str:
    """Each character between its stand-ins. Where words meet with no space, the second opens with one."""
    kinds = text.translate(_KINDS)
    return "".join(
        (" " if before + kind in ("ii", "i_", "_i") else kind) + character + kind
        for before, kind, character in zip(" " + kinds, kinds, text, strict=False)
    )
