import random
from datetime import date, timedelta

import pytest

from leafscar.record.figures import check


@pytest.mark.parametrize(
    ("answer", "source"),
    [
        ("$2,000,000", "a penalty of US$ 2 million"),
        ("2m dollars", "Two Million Dollars ($2,000,000.00)"),
        ("€12m", "12.000.000 €"),
        ("EUR 1.5 billion", "€1 500 000 000"),
        ("1,5 Mio. Euro", "€1.5 million"),
        ("CHF 1'250.50", "1250.5 francs"),
        ("half a million pounds", "£500,000"),
        ("one hundred and twenty days", "120 calendar days"),
        ("forty-five days", "a 45-day period"),
        ("30 days", "thirty (30) business days"),
        ("thirty (30) days", "30 days"),
        ("two years", "twenty-four (24) months"),
        ("12 months", "one year"),
        ("5 per cent", "five percent (5%)"),
        ("0.5%", ".5 percent"),
        ("the 3rd anniversary", "its third anniversary"),
        ("1 March 2024", "2024-03-01"),
        ("March 1st, 2024", "the 1st day of March, 2024"),
        ("2024-03-01", "03/01/24"),
        ("1. März 2024", "2024年3月1日"),
        ("in March 2024, on March 1, or in 2024", "01.03.2024"),
        ("FY23", "fiscal 2023"),
        ("$1,234 million", "(in millions) | Revenue | $ 1,234 | 987 |"),
        ("$987 million", "(in millions) | Revenue | $ 1,234 | 987 |"),
        ("clause 12.3.1 of the 10-K", "ACME_10K | 12.3.1 Fees"),
        ("30 days", "within 30 to 60 days"),
        ("**$2** million", "$2,000,000"),
        ("$5m", "CAD 5,000,000"),
        ("50 cents", "$0.50 a unit"),
        ("45 days", "Notice, in days: 45"),
        ("١٢ months", "１２ months"),
        ("clause 12 may be waived", "12. Waiver"),
    ],
)
def test_a_figure_is_found_in_any_spelling(answer, source):
    found = check(f"It says {answer}.", [source])
    assert found.total and not found.unsupported


@pytest.mark.parametrize(
    ("answer", "source"),
    [
        ("$2,000,000", "a penalty of $200,000, or 2 days"),
        ("$12 million", "€12 million"),
        ("€12", "€12 million"),
        ("€12 billion", "€12 million"),
        ("30 months", "thirty (30) days"),
        ("30 months", "Pay within thirty (30) days. Interest is 1.5% per month."),
        ("30%", "Under section 30, interest is 1.5%."),
        ("CAD 2,000,000", "$2 million"),
        ("A$2m", "$2 million"),
        ("sixty days", "30 days"),
        ("5%", "5 years"),
        ("$30", "See section 30."),
        ("2 March 2024", "1 March 2024, within 2 days"),
        ("April 2024", "1 March 2024"),
        ("1 March 2024", "March 2024"),
        ("12.3.2", "12.3.1"),
        ("234", "1,234"),
    ],
)
def test_a_figure_that_differs_is_listed_as_it_was_typed(answer, source):
    assert check(f"It says {answer}, or so.", [source]).unsupported == [answer]


def test_marks_ids_links_and_list_numbers_are_no_figures():
    answer = "1. One of them [1], [2, 3] and [41_7].\n2) See https://example.com/2024 or runs/abcdefghij234567abcd."
    assert check(answer, []) == (0, [])
    assert check("**1.** There are three key points.\n**Step 4:** pay (Passage 3)【4:0†source】.", []) == (
        0,
        [],
    )
    assert check("**$2** billion, in _30_ weeks", ["$2 million in 30 days"]).unsupported == [
        "$2 billion",
        "30 weeks",
    ]
    assert check("It is [2000000], twice: [2000000].", []) == (1, ["2000000"])


def test_any_amount_or_date_is_found_in_each_spelling_and_its_neighbour_in_none():
    chance = random.Random(1)
    for _ in range(200):
        number, day = chance.randrange(1000, 10**10), date(1990, 1, 13) + timedelta(chance.randrange(15_000))
        amounts = [
            f"${number}",
            f"USD {number:,}",
            f"{number:,}.00 dollars",
            f"$ {number:,}".replace(",", "\u202f"),
        ]
        days = [
            day.isoformat(),
            f"{day:%B} {day.day}, {day.year}",
            f"{day.day} {day:%b %Y}",
            f"{day:%d.%m.%Y}",
        ]
        said = f"{chance.choice(amounts)}, due on {chance.choice(days)}"
        assert check(said, [f"Pay {chance.choice(amounts)} by {chance.choice(days)}."]) == (2, [])
        assert len(check(said, [f"Pay ${number + 1:,} by {day + timedelta(1)}."]).unsupported) == 2


def test_no_text_makes_it_fail():
    chance = random.Random(2)
    pieces = [
        *"0123456789.,-/' \n$€%()İſ",
        "9" * 30,
        "million",
        "a ",
        "half ",
        "hundred",
        "twenty-",
        "may",
        "fy",
        "day",
        "k",
    ]
    for _ in range(3000):
        text = "".join(chance.choices(pieces, k=chance.randrange(1, 14)))
        assert all(each in text for each in check(text, [text[::-1]]).unsupported)
        check("1", [text])
