"""Documents by title, their versions, what changed, and who saw them."""

import random

import pytest

from leafscar.corpus.drafts import Draft
from leafscar.doors.console import differences, texts
from leafscar.v1.common_pb2 import Chunk, Passage
from leafscar.v1.corpus_pb2 import Document
from tests.support.web import browsing

CLAUSES = "\n".join(
    f"{n}. The tenant pays £{n},000 for each quarter in which the unit is let." for n in range(1, 21)
)
PARAGRAPH = (
    "The supplier shall keep the goods insured. " * 2000 + "The cap is £7,000 in all. " + "It is so. " * 900
)


def marks(page):
    return page.tree.xpath("//del/text()"), page.tree.xpath("//ins/text()")


@pytest.mark.parametrize("text", [CLAUSES, PARAGRAPH], ids=["clauses", "paragraph"])
async def test_one_changed_figure_is_all_that_is_marked_and_lines_stay_as_they_were(replica, text):
    await replica.CreateCorpus(name="leases", chunk_tokens=50 if text is CLAUSES else 2000)
    for version in (text, text.replace("£7,000", "£7,500")):
        await replica.ingest({"lease": version}, corpus="leases")
    async with browsing(replica) as reader:
        page = await reader.get("/documents/changes", corpus="leases", document="lease")
        assert marks(page) == (["£7,000"], ["£7,500"]) and "in 1 place." in page.text
        shown = (await reader.get("/documents/view", corpus="leases", document="lease")).tree.find_class(
            "text"
        )[0]
    assert shown.text_content() == text.replace("£7,000", "£7,500")[:40_000]


@pytest.mark.parametrize("seed", range(30))
def test_a_text_comes_back_from_its_passages_and_a_diff_marks_only_what_changed(seed):
    rng = random.Random(seed)
    words = [
        rng.choice(["rent", "due.", "Статья", "€12", "\n", "\n\n", "\t", "é"])
        for _ in range(rng.randrange(1, 2000))
    ]
    draft = Draft(Document(id="d", text=(text := f"A {' '.join(words)} Z")), "key", b"")
    draft.cut(rng.choice([50, 200]))
    chunks = [Chunk(passage=each.read(Passage)) for each in draft.passages]
    assert texts.text_of(chunks) == text
    for chunk in chunks:  # Release 0.1.0 kept no gaps.
        chunk.passage.ClearField("gap")
    assert [each.isspace() or each for each in texts.text_of(chunks)] == [
        each.isspace() or each for each in text
    ]

    added = [f"new{n}" for n in range(rng.randrange(1, 9))]
    for word in added:
        words.insert(rng.randrange(len(words)), word)
    pieces = [
        piece for each in differences.in_text(text, f"A {' '.join(words)} Z").excerpts for piece in each
    ]
    assert sorted(word for kind, piece in pieces if kind != "same" for word in piece.split()) == added


def test_a_script_without_spaces_is_compared_by_the_character():
    [pieces] = differences.in_text("租金为每月五千元。", "租金为每月六千元。").excerpts
    assert [piece for piece in pieces if piece[0] != "same"] == [("removed", "五"), ("added", "六")]


async def test_new_readers_title_and_metadata_and_a_deletion_show_old_and_new(replica):
    await replica.ingest(
        {"memo": {"text": "Same.", "title": "Draft", "metadata": {"matter": 17, "kept": "x"}}}
    )
    after = {
        "text": "Same.",
        "title": "Final",
        "metadata": {"matter": 18, "kept": "x", "new": True},
        "readers": ["legal"],
    }
    await replica.ingest({"memo": after})
    async with browsing(replica) as reader:
        page = await reader.get("/documents/changes", document="memo")
        assert page.rows == [
            ["Readers", "Everyone", "legal"],
            ["Title", "Draft", "Final"],
            ["matter", "17", "18"],
            ["new", "Not set", "true"],
        ]
        assert "The text is the same" in page.text and "0 places" not in page.text
        await replica.DeleteDocuments(corpus="firm", document_ids=["memo"])
        assert "was its deletion, on" in (await reader.get("/documents/changes", document="memo")).text
        await replica.ingest({"memo": after})
        [[what, before, now]] = (await reader.get("/documents/changes", document="memo")).rows
        assert (what, before[:10], now) == ("State", "Deleted on", "In the collection again")


async def test_not_permitted_erased_deleted_and_not_found_each_have_their_own_words(replica):
    for text in ("First.", "Second."):
        await replica.ingest({"closed": {"text": text, "readers": ["board"]}, "mended": f"Mended {text}"})
    await replica.EraseDocument(corpus="firm", document_id="mended", old_versions=True, reason="Asked.")
    await replica.EraseDocument(corpus="firm", document_id="chair", reason="Asked.")
    await replica.DeleteDocuments(corpus="firm", document_ids=["fleet"])
    async with browsing(await replica.user("auditor", "audit")) as reader:
        for path, document, status, words in [
            ("view", "closed", 200, "You may not read the second version"),
            ("changes", "closed", 200, "You may not read the first version"),
            ("changes", "mended", 200, "The first version was erased"),
            ("changes", "cap", 200, "This is the first version"),
            ("view", "chair", 200, "The first version was erased"),
            ("view", "fleet", 200, "The document was deleted on"),
            ("view", "never", 404, "There is no document"),
        ]:
            assert words in (await reader.get(f"/documents/{path}", status, document=document)).text
        listed = [row[1] for row in (await reader.get("/documents")).rows]
        assert {"closed withheld", "fleet deleted"} <= set(listed) and "chair" not in listed
    async with browsing(await replica.user("loader", "ingest")) as reader:
        for document, words in {
            "closed": "not among its readers",
            "chair": "was erased",
            "fleet": "was deleted",
        }.items():
            assert words in (await reader.get("/documents/view", 404, document=document)).text
    async with browsing(await replica.user("staff", "search")) as reader:
        assert "was deleted" in (await reader.get("/documents/view", 404, document="fleet")).text
        pages = [
            await reader.get("/documents/view", 404, document=each) for each in ("closed", "chair", "never")
        ]
        assert len({page.text for page in pages}) == 1 and "Only an auditor may know which" in pages[0].text
        for name in ("closed", "closd", "fleet"):
            assert (await reader.get("/documents", document=name)).rows == []


async def test_versions_are_first_and_second_and_everyone_who_saw_one_is_listed_by_time(replica):
    early = await replica.acting_for("ada").search("vessel lease cap")
    await (await replica.user("clerk", "search")).GetDocument(corpus="firm", document_id="cap")
    await replica.ingest({"cap": "Policy TL-204 caps a vessel lease at €15 million."})
    await replica.acting_for("bo").search("vessel lease cap")
    await replica.acting_for("cy").GetDocument(corpus="firm", document_id="cap")
    async with browsing(replica) as reader:
        page = await reader.get("/documents/seen", document="cap")
        assert [(row[1].split()[0].removesuffix("through"), *row[2:]) for row in page.rows] == [
            ("cy", "Second", "Opened the document"),
            ("bo", "Second", "Among the results of a search"),
            ("key:clerk", "First", "Opened the document"),
            ("ada", "First", "Among the results of a search"),
        ]
        first = await reader.get(page.link("First version"))
        assert len(first.rows) == 2 and first.link("Among the results") == f"/{early.name}"
        assert "Version 4" not in first.text and "Second version current" in first.text
    token, paged = "", []
    while token or not paged:
        found = await replica.ListExposures(
            corpus="firm", document_id="cap", opened=True, page_size=1, page_token=token
        )
        token, paged = found.next_page_token, [*paged, *found.exposures]
    assert [each.user or each.caller for each in paged] == ["cy", "bo", "key:clerk", "ada"]


async def test_documents_are_listed_by_title_across_pages(replica):
    titles = [f"{'Äa'[n % 2]}ct {n:02}" for n in range(60)]
    shuffled = random.Random(1).sample(titles, len(titles))
    await replica.ingest(
        {"f" * (at + 1): {"text": title, "title": title} for at, title in enumerate(shuffled)}, corpus="acts"
    )
    async with browsing(replica) as reader:
        first = await reader.get("/documents", corpus="acts")
        second = await reader.get(first.link("Next"))
        assert [row[1][:6] for row in first.rows + second.rows] == titles
        assert [
            row[1][:6] for row in (await reader.get("/documents", corpus="acts", document="ACT 42")).rows
        ] == ["Äct 42"]
