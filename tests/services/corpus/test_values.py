"""A value has one form, however it is written, and `audit find` knows it."""

import random
from datetime import date

import pytest

from leafscar.corpus.text.search_term import SearchTerm
from leafscar.corpus.text.values import values_in

ALIKE = [
    ("12840", "£12,840.00", "12.840,00 €", "12 840", "12'840", "١٢٨٤٠"),
    ("$1.2 million", "1,200,000", "12,00,000"),
    (
        "2024-11-23",
        "23 November 2024",
        "Nov. 23rd, 2024",
        "23/11/2024",
        "11/23/2024",
        "23-Nov-2024",
        "23. November 2024",
    ),
    ("GB23 TEST 4111 1373 7039 13", "gb23test41111373703913"),
    ("+44 (0)20 7946 0018", "020 7946 0018", "02079460018"),
    ("Jürgen Görlitz", "Juergen Goerlitz", "Ju\u0308rgen Go\u0308rlitz"),
]


@pytest.mark.parametrize("forms", ALIKE, ids=lambda forms: forms[0])
def test_each_form_finds_every_other_and_nothing_else(forms):
    for typed in forms:
        for written in (written for each in ALIKE for written in each):
            assert SearchTerm(typed).is_in(f"It says {written}, in short.") == (written in forms), (
                typed,
                written,
            )


@pytest.mark.parametrize(
    ("typed", "other"),
    [
        ("12840", "128.40"),
        ("12840", "112,840"),
        ("00417", "417"),
        ("Michael", "Michal"),
        ("2024-11-03", "2024-11-30"),
    ],
)
def test_a_near_value_is_another(typed, other):
    assert not SearchTerm(typed).is_in(f"It says {other}, in short.")


@pytest.mark.parametrize("seed", range(20))
def test_any_amount_and_any_day_has_one_term_in_all_its_forms(seed):
    rng = random.Random(seed)
    cents, day = rng.randrange(10**5, 10**11), date.fromordinal(rng.randrange(720_000, 750_000))
    amount = f"{cents / 100:,.2f}"
    amounts = amount, amount.replace(",", ""), amount.translate(str.maketrans(",.", ".,"))
    days = [day.strftime(form) for form in ("%Y-%m-%d", "%d %B %Y", "%b %d, %Y", "%d.%m.%Y", "%m/%d/%Y")]
    for forms in (amounts, days):
        terms = [
            {term for each in values_in(form) if each[:2] == (0, len(form)) for term in each.terms}
            for form in forms
        ]
        assert set.intersection(*terms), forms


@pytest.mark.parametrize("seed", range(20))
def test_any_text_gives_short_terms_within_it(seed):
    text = "".join(
        random.Random(seed).choices([*"0123456789 ,.-/()+äİ٣", "May ", " million", "GB12"], k=3000)
    )
    for value in values_in(text, typed=True):
        assert 0 <= value.start < value.end <= len(text)
        assert all(0 < len(term) < 200 and " " not in term for term in value.terms)
