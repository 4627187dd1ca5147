import random

import pytest

from leafscar.harness.names import word
from leafscar.record.quotes import first_verdict_on, verdict_on
from leafscar.v1.common_pb2 import Verdict

CLAUSE = (
    "12.1 The Supplier shall not be liable for indirect loss. Its liability is otherwise “unlimited”, save that\n"
    "fees are capped at €12 million a year, and the Customer can't set them off. 本契約は日本法に準拠する。"
)


@pytest.mark.parametrize(
    ("quote", "verdict"),
    [
        ("€12 million", "quote_found"),
        ('the supplier SHALL not be liable, for "indirect" loss', "quote_found"),
        ("save that fees are capped", "quote_found"),
        ("The Supplier shall not … indirect loss", "quote_found"),
        ("fees are capped [...] a year...", "quote_found"),
        (". . . the Customer can’t set them off", "quote_found"),
        ("日本法に準拠", "quote_found"),
        ("[t]he Supplier [Acme] shall not be liable", "quote_found"),
        ("The Supplier shall [always] be liable", "quote_not_found"),
        ("save that fees are [not] capped", "quote_not_found"),
        (" ", "no_quote"),
        ("e", "quote_too_short"),
        ("liability", "quote_too_short"),
        ("12", "quote_too_short"),
        ("…", "quote_too_short"),
        ("The … be … for … Its … is … at", "quote_too_short"),
        ("The Supplier shall … be liable", "quote_not_found"),
        ("The Supplier shall … liable for", "quote_not_found"),
        ("indirect loss … The Supplier", "quote_not_found"),
        ("limited, save that", "quote_not_found"),
        ("and the Customer can", "quote_not_found"),
        ("capped at €1", "quote_not_found"),
        ("capped at $12 million", "quote_not_found"),
    ],
)
def test_a_quote_is_whole_words_in_order_and_long_enough_to_mean_something(quote, verdict):
    assert word(Verdict, verdict_on(quote, CLAUSE)) == verdict


def test_the_first_rule_still_takes_any_substring_in_its_own_case():
    verdicts = [word(Verdict, first_verdict_on(quote, CLAUSE)) for quote in ("e", "the supplier", "")]
    assert verdicts == ["quote_found", "quote_not_found", "no_quote"]


def test_any_two_stretches_are_found_in_their_order_and_not_once_a_word_is_changed():
    chance = random.Random(1)
    words = [
        f"{chance.choice(['term', 'Fee', 'é'])}{letter}{other}xx"
        for letter in "abcdefgh"
        for other in "abcde"
    ]
    for _ in range(200):
        a, b = chance.randrange(15), chance.randrange(20, 35)
        pieces = [" ".join(words[a : a + 3]), " ".join(words[b : b + 3])]
        assert word(Verdict, verdict_on(" … ".join(pieces), " ".join(words))) == "quote_found"
        for wrong in (" … ".join(reversed(pieces)), " ".join(pieces), f"{pieces[0]}s"):
            assert word(Verdict, verdict_on(wrong, " ".join(words))) == "quote_not_found"
