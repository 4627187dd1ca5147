"""What people are told of a search's scores, of weak evidence, and of the documents that it chose."""

import re

import lxml.html

from tests.support.cli import leafscar

CLAUSES = {
    "Rent": "The tenant pays the rent monthly in advance.",
    "Repairs": "The landlord repairs the roof and the drains.",
    "[red]<b>Notice</b>": "Either party may terminate with six months of notice.",
}


def lease(party):
    text, sections = "", []
    for heading, clause in CLAUSES.items():
        sections.append({"start": len(text), "heading": heading, "parents": ["Terms"]})
        text += f"{clause}\n\n"
    return {"title": f"{party} lease", "text": text, "sections": sections}


async def words(replica, *arguments):
    return " ".join((await leafscar(replica, *arguments)).out.split())


async def report(replica, run, folder):
    await leafscar(replica, "audit", "report", run, "-o", folder / "report.html")
    return " ".join(lxml.html.parse(folder / "report.html").getroot().text_content().split())


async def test_the_choice_of_a_document_is_explained_and_results_have_a_score_and_a_path(replica, tmp_path):
    await replica.ingest({party: lease(party) for party in ("Exmouth", "Girvan", "Dunbar")})
    question = "How much notice to terminate under the Exmouth lease?"
    out = await words(replica, "search", "firm", question, "--policy", "single-pass")
    assert re.search(
        r"took “Exmouth.*” to name 1 document, and searched there first for “How much notice", out
    )
    assert re.search(r"1\. Exmouth lease score [01]\.\d\d Exmouth, Terms > \[red]<b>Notice</b>, ", out)
    assert "Weak" not in out

    run, chunk = out.split()[0], re.search(r"chunk (\d+_\d+)", out)[1]
    assert "This chunk is from a document so named." in await words(replica, "audit", "chunk", run, chunk)
    page = await report(replica, run, tmp_path)
    assert "Exmouth, Terms › [red]<b>Notice</b> " in page
    assert "to name 1 document, and searched there first" in page

    await replica.EraseRun(run=run, reason="The user asked.")
    assert "took some words to name 1 document" in await words(replica, "audit", "timeline", run)


async def test_weak_evidence_is_called_so(replica, tmp_path):
    out = await words(replica, "search", "firm", "How long is parental leave in Norway?")
    assert "The corpus may not hold the answer." in out
    assert "The evidence is weak" in await report(replica, out.split()[0], tmp_path)
