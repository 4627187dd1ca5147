"""The sample bank, after some weeks of use. Its people are fiction."""

from types import SimpleNamespace

from leafscar.cli import sample
from leafscar.client import AsyncClient
from leafscar.readers import read_paths
from tests.support.completions import answer, calls, prune, search
from tests.support.site import Script

CONTRACT = sample.EVIDENCE[-1]
CEILING = "What is the ceiling on Ondrey's liability?"
CARELESS = Script(
    calls(search(CEILING)),
    lambda run: calls(
        prune(next(iter(run.seen))), search("Ondrey ceiling losses"), search("Ondrey fraud ceiling")
    ),
    lambda run: answer(*[chunk.id for chunk in run.live[:2]]),
)
RUSSIAN = {
    "title": "Договор аренды нежилого помещения",
    "text": "1. Предмет договора\n1.1. Арендодатель передаёт Арендатору помещение площадью 120 кв. м.\n\n"
    "2. Арендная плата\n2.1. Арендная плата составляет 450 000 рублей в месяц.\n2.2. Плата вносится до 5-го числа.",
}
HEBREW = {
    "title": "חוזה שכירות",
    "text": "דמי השכירות הם 12,000 ש״ח לחודש (כולל מע״מ).\nהחוזה מסתיים בשנת 2027.",
}
ROLES = {
    "officers": ("audit", "records", "search"),
    "reviewers": ("review",),
    "staff": ("search",),
    "admins": ("admin",),
}


async def furnish(replica, long_ago):
    for group, roles in ROLES.items():
        for role in roles:
            await replica.GrantRole(
                corpus="*", grant={"principal": f"group:{group}", "role": f"ROLE_{role.upper()}"}
            )
    portal = await replica.user("portal", "search", "delegate", corpus="*")
    ines, tomas, matter = (
        portal.acting_for("ines"),
        portal.acting_for("tomas"),
        {"labels": {"matter": "2024-017"}},
    )
    with long_ago():
        await replica.CreateCorpus(name="bank")
        await replica.ingest({"old-menu.txt": "The canteen serves soup."}, corpus="bank")
        await tomas.search("What does the canteen serve?", corpus="bank")
    async with AsyncClient(replica.address, token=replica.token) as client:
        await client.ingest("bank", read_paths([sample.FOLDER]))
    await replica.ingest({"leave.txt": "Staff have 25 days of leave."}, corpus="handbook")
    await replica.SetRetention(corpus="bank", days=90, reason="Records policy")

    await tomas.search("How many days of leave do I have?", corpus="handbook")
    await tomas.search("May staff accept gifts from a supplier?", "builtin", "bank", purpose="Onboarding")
    careless = [(await ines.search(CEILING, "careless", "bank", **matter)).name for _ in range(3)]
    run = await ines.search(
        sample.QUESTION, "builtin", "bank", top_k=5, purpose="Advice to the board", **matter
    )
    cited = next(result for result in run.results if result.document_id == CONTRACT)
    quotes = "a ceiling of £2,400,000 in any year", "The ceiling applies to fraud"
    text = "We can claim up to £2,400,000 in any year from Ondrey Systems, which built Kestrel."
    await ines.RecordAnswer(
        run=run.name, text=text, citations=[{"chunk_id": cited.chunk_id, "quote": each} for each in quotes]
    )
    amended = (sample.FOLDER / CONTRACT).read_text().replace("£2,400,000", "£900,000")
    await replica.ingest(
        {CONTRACT: {"text": amended, "title": cited.title}}, corpus="bank", allow_takeover=True
    )
    await replica.ingest({"ru/договор-аренды.txt": RUSSIAN, "he/חוזה.txt": HEBREW}, corpus="leases")
    await replica.ingest(
        {"ru/договор-аренды.txt": RUSSIAN | {"text": RUSSIAN["text"].replace("450 000", "480 000")}},
        corpus="leases",
    )
    return SimpleNamespace(answered=run.name, careless=careless[0])
