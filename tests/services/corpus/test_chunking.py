import random
import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafscar.corpus.text.chunking import split


def count(text):
    """Like a real tokenizer: short pieces of words, and a token for each CJK character."""
    return len(re.findall(r"[a-zA-Z]{1,6}|\S", text))


def prose(paragraphs, separator="\n\n"):
    rng = random.Random(0)

    def sentence():
        words = ("".join(rng.choices("etaoinshr", k=rng.randint(2, 8))) for _ in range(rng.randint(6, 25)))
        return " ".join(words).capitalize() + "."

    return separator.join(" ".join(sentence() for _ in range(rng.randint(1, 6))) for _ in range(paragraphs))


def chunks(text, **options):
    return [text[start:end] for start, end, _ in split(text, count, **options)]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from(["word", " ", "\n", "\n\n", ". ", "契", "。", "\0", "\u0301", "x" * 40, "\t"])),
    st.integers(1, 20),
    st.lists(st.integers(-5, 200), max_size=4),
)
def test_chunks_are_ordered_within_the_limit_and_lose_nothing(pieces, limit, breaks):
    text = "".join(pieces) * 3
    spans = list(split(text, count, limit=limit, breaks=breaks))
    parts = [text[start:end] for start, end, _ in spans]
    assert "".join("".join(parts).split()) == "".join(text.split())
    assert all(part and part == part.strip() for part in parts)
    assert all(span.tokens == count(part) <= limit for span, part in zip(spans, parts, strict=True))
    assert all(first.end <= second.start for first, second in pairwise(spans))
    assert not any(span.start < offset < span.end for span in spans for offset in breaks)


def test_a_text_that_fits_is_one_chunk():
    text = "abcdef " * 512
    assert chunks(text) == [text.strip()]


def test_cuts_fall_between_paragraphs():
    text = prose(200)
    assert "\n\n".join(chunks(text)) == text


@pytest.mark.parametrize("text", [prose(200, " "), "本契約は日本法に準拠する。" * 500])
def test_without_paragraphs_cuts_fall_between_sentences(text):
    assert {part[-1] for part in chunks(text)} <= set(".。")


def test_a_hard_cut_keeps_an_accent_with_its_letter():
    assert {part[0] for part in chunks("e\u0301" * 5000)} == {"e"}


@pytest.mark.parametrize("text", [prose(2000), prose(2000, " "), "x" * 500_000, "契約" * 100_000], ids=len)
def test_the_text_is_counted_about_once_and_chunks_are_well_filled(text):
    counted = []
    spans = list(split(text, lambda part: counted.append(len(part)) or count(part)))
    assert sum(counted) < 1.25 * len(text)
    assert sum(span.tokens for span in spans) / len(spans) > 0.6 * 512


@pytest.mark.parametrize("separator", ["\n\n", " "])
def test_an_edit_changes_only_nearby_chunks(separator):
    text = prose(1000, separator)
    before = set(chunks(text))
    after = chunks(text[:5000] + " An inserted remark of some length." * 20 + text[5000:])
    assert len(after) > 100
    assert len([part for part in after if part not in before]) <= 8
