"""Fiction: a firm's contracts in one corpus, and its policies in another."""

_FILLER = [
    f"{number}. {heading}\nThe parties shall attend to {heading.lower()} in good faith, as the schedules set out. "
    + "Each shall keep proper books of the work done, and shall give the other such help as it reasonably asks for. "
    * 8
    for number, heading in enumerate(
        ("Services", "Staff", "Reports", "Meetings", "Notices", "Waiver", "Counterparts"), 4
    )
]


def _contract(party, law, cap, more=""):
    opening = f"Supply Agreement between Harbourline Bank and {party} Limited, made on 1 March 2024."
    clauses = [f"2. Liability\nThe supplier's total liability is capped at {cap}.", *_FILLER, more]
    return {
        "title": f"{party} Supply Agreement",
        "text": "\n\n".join(
            [opening, *clauses, f"12. Governing law\nThis agreement is governed by the law of {law}."]
        ),
    }


CONTRACTS = {
    "brackwater": _contract("Brackwater", "Ireland", "€3 million"),
    "quillon": _contract(
        "Quillon", "Singapore", "€9 million", "11. Non-compete\nThe supplier shall not compete."
    ),
    "verrow": _contract("Verrow", "Ontario", "€1 million"),
}
POLICIES = {
    "liability": {
        "title": "Vendor liability policy",
        "text": "Every supplier must accept liability of at least €5 million. The risk committee approves exceptions.",
    },
    "gifts": {
        "title": "Gifts",
        "text": "Staff may accept a gift worth up to €50. A line manager approves exceptions.",
    },
    "records": {
        "title": "Record retention",
        "text": "Customer records are kept for seven years, and then destroyed.",
    },
}
BOTH = {"corpus": "contracts", "other_corpora": ["policies"]}


async def ingest_both(replica):
    await replica.ingest(CONTRACTS, "contracts")
    await replica.ingest(POLICIES, "policies")
