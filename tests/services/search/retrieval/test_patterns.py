import re
import sys
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafscar.errors import InvalidArgument
from leafscar.search.retrieval.patterns import compile_pattern, fold


def passes_prefilter(pattern, text):
    return all(any(literal in fold(text) for literal in clause) for clause in pattern.required)


@pytest.mark.parametrize(
    ("pattern", "text", "found"),
    [
        (r"\bcafé\b", "Un CAFÉ noir", True),
        (r"\bcafé\b", "Un cafe\u0301 noir", True),
        ("\\bcafe\u0301\\b", "Un café", True),
        (r"\bcafé\b", "des cafés", False),
        (r"\bcaf\b", "un café", False),
        (r"caf\Bé", "un café", True),
        (r"\bécole", "l’école", True),
        (r"^\w+$", "naïveté", True),
        (r"^[^\W\d_]+$", "Žižek", True),
        (r"^[\w-]+$", "Jean-Noël", True),
        (r"\b契約\b", "本契約は日本法に準拠する", True),
        (r"\bISO\b", "符合ISO标准", True),
        (r"\bдоговор\b", "ДОГОВОРЫ", False),
        (r"[\u4e00-\u9fff]{2}", "a 合同", True),
        (r"10\s+days", "10\u00a0days", True),
        (r"^\bété\b$", "hiver\nété\nautomne", True),
        (r"\Q1+1\E=2\Z", "1+1=2", True),
        (r"nul\x00byte", "a nul\0byte é", True),
        (r"(a+)+$", "a" * 5000 + "!", False),
    ],
)
def test_matching(pattern, text, found):
    compiled = compile_pattern(pattern)
    assert compiled.search(text) is found
    assert passes_prefilter(compiled, text) or not found


@pytest.mark.parametrize(
    ("pattern", "required"),
    [
        (r"\bCafé\b", [["cafe"]]),
        (r"notice.*\d+ days?", [["notice"], [" day"]]),
        (r"(?i:Basel|Solvency) III", [["basel", "solvency"], [" iii"]]),
        (r"(?:draft )?policy|ab", []),
        (r"\d{4}-\d\d", []),
        (r"50% \(net\)", [["50% (net)"]]),
        ("契約", [["契約"]]),
    ],
)
def test_required_literals(pattern, required):
    assert compile_pattern(pattern).required == required


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("", "empty"),
        ("a" * 5000, "limit is 4,096"),
        ("fee(?! waived)", "Lookahead"),
        (r"(a)\1", "Backreferences"),
        ("a{2000}", "repeats too much"),
        ("(unclosed", "backslash"),
        ("*.pdf", "backslash"),
    ],
)
def test_a_refusal_says_what_to_do(pattern, words):
    with pytest.raises(InvalidArgument, match=words):
        compile_pattern(pattern)


def test_fold_ignores_case_and_normal_form_for_every_character():
    for character in map(chr, range(min(sys.maxunicode, 0x3100))):
        forms = {unicodedata.normalize(form, character) for form in ("NFC", "NFD")}
        assert {fold(form) for form in forms | {character.lower()}} == {fold(character)}
    assert fold("İß\0ﬁ") == "iss fi"


WORDS = ["abc", "é", "ab", "Éab", " ", "жук", "-", "\n", "1", "_"]
ATOMS = [*WORDS, ".", "[a-c]", "[^é]", r"\d", r"\s", r"\w", r"\b", "^", "$"]
patterns = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.one_of(
        st.lists(inner, min_size=2, max_size=4).map("".join),
        st.lists(inner, min_size=2, max_size=3).map(lambda branches: f"({'|'.join(branches)})"),
        st.tuples(inner, st.sampled_from(["?", "*", "+", "{2}", "{0,2}"])).map(lambda p: f"(?:{p[0]}){p[1]}"),
    ),
    max_leaves=6,
)
texts = st.lists(st.lists(st.sampled_from(WORDS), min_size=1, max_size=8).map("".join), min_size=10)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(patterns, texts)
def test_matches_as_python_does_and_the_prefilter_loses_nothing(source, samples):
    pattern = compile_pattern(source)
    for text in [*samples, *(sample.upper() for sample in samples), re.sub(r"\\.|[^\w ]", "", source) + "é"]:
        found = re.search(source, text, re.IGNORECASE | re.MULTILINE) is not None
        assert pattern.search(text) is found
        assert pattern.search(unicodedata.normalize("NFD", text)) is found
        assert passes_prefilter(pattern, text) or not found


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.lists(st.sampled_from([*"()[]{}|*+?\\^$.-:,01é", "abc", r"\b", "(?i)", r"\Q", r"\E", "[:alpha:]"])))
def test_any_pattern_is_refused_clearly_or_is_safe_to_prefilter(pieces):
    try:
        pattern = compile_pattern("".join(pieces))
    except InvalidArgument as error:
        assert "pattern" in str(error) or "not supported" in str(error)
        return
    for text in ("", "é", "ab é", "abcabc", "abc é", "".join(pieces)):
        assert passes_prefilter(pattern, text) or not pattern.search(text)
