import io
import shutil
import textwrap

import pytest
from PIL import Image
from reportlab.lib.utils import ImageReader

from leafscar.errors import FailedPrecondition
from leafscar.readers import limits, read_paths
from leafscar.readers.draft import Draft
from tests.client.readers.files import read, read_one
from tests.client.readers.pdfs import A4, drawn, image_of, lines, scanned, together
from tests.support.cli import leafscar

needs_tesseract = pytest.mark.skipif(not shutil.which("tesseract"), reason="Tesseract is not installed")

INDEMNITY = (
    "The supplier shall indemnify the buyer against any loss that is caused by contaminated barley. "
    "This duty lasts for six years from the day of delivery, and no other term of this contract limits it. "
    "The buyer must give notice of a claim within thirty days of learning of the loss."
)
CLAUSE = lines(textwrap.fill(INDEMNITY, 70), y=700)
STAMP = "Case 1:24-cv-00817-ABC Document 12-3 Filed 03/04/24 Page 2 of 9 PageID 311"


def by_ocr(folder, name, content):
    (folder / name).write_bytes(content)
    return list(read_paths(folder / name, ocr=True))


def words(document):
    return " ".join(document.text.split())


def saved_as(kind, first, *others):
    first.save(file := io.BytesIO(), kind, **({"save_all": True, "append_images": others} if others else {}))
    return file.getvalue()


@pytest.mark.parametrize(
    "stamp",
    [
        lines(""),
        lines(STAMP, y=820),
        together(
            lines(f"{STAMP}\n{STAMP}", y=825), lines("CONFIDENTIAL\nSubject to order\nACME-0001\nCopy", y=70)
        ),
        lines(
            "RECEIVED by the Clerk of the Court\non the fourth of March 2024\nat the Registry, Leeds", y=400
        ),
    ],
    ids=["none", "head", "head and foot", "middle"],
)
def test_without_ocr_a_scanned_page_is_reported_stamp_or_no_stamp(tmp_path, stamp):
    document, gap = read(tmp_path, "a.pdf", drawn(lines("Typed."), together(scanned(CLAUSE), stamp)))
    assert (gap.partial, gap.notice, document.text) == (True, False, "Typed.")
    assert gap.cause == "Page 2 is scanned, with no text that can be read. Use --ocr to read it."


def test_a_scan_that_has_its_own_hidden_text_needs_no_ocr(tmp_path):
    def hidden(canvas):
        text = canvas.beginText(60, 700)
        text.setTextRenderMode(3)
        text.textLines(textwrap.fill(INDEMNITY, 70))
        canvas.drawText(text)

    assert words(read_one(tmp_path, "a.pdf", drawn(together(scanned(CLAUSE), hidden)))) == INDEMNITY


def pasted(image):
    typed = lines("\n".join(f"This is typed line {n} of the letter." for n in range(8)))
    return drawn(together(typed, lambda canvas: canvas.drawImage(ImageReader(image), 60, 300, 450, 100)))


PICTURE = image_of(lines(textwrap.fill(INDEMNITY, 70), x=20, y=75), size=(450, 100))


def test_a_picture_of_text_is_reported_and_another_picture_is_not(tmp_path):
    _, gap = read(tmp_path, "a.pdf", pasted(PICTURE))
    assert "partly a picture that seems to hold text" in gap.cause
    assert read_one(tmp_path, "a.pdf", pasted(Image.linear_gradient("L"))).text.startswith("This is typed")


def test_without_ocr_an_image_is_reported(tmp_path):
    [refusal] = read(tmp_path, "a.png", saved_as("PNG", PICTURE))
    assert "Use --ocr" in refusal.cause


def test_with_no_tesseract_the_message_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FailedPrecondition, match="apt-get install tesseract-ocr"):
        read_paths(tmp_path, ocr=True)


@needs_tesseract
class TestWithTesseract:
    async def test_a_scanned_contract_is_found_by_its_words_and_cites_its_page(self, replica, tmp_path):
        pages = (
            lines("Supply contract."),
            scanned(lines("The price is fixed for two years.")),
            scanned(CLAUSE),
        )
        (path := tmp_path / "contract.pdf").write_bytes(drawn(*pages))
        done = await leafscar(replica, "ingest", "firm", path, status=1)
        assert "Pages 2, 3 are scanned" in done.err
        assert await leafscar(replica, "ingest", "firm", path, "--ocr") == (0, "firm: 1 updated.\n", "")

        search = "search", "firm", "who pays for contaminated barley", "--top-k", 1
        [run] = (await leafscar(replica, *search, "--json")).lines
        best = run["results"][0]
        assert (best["documentId"], best["page"], best["ocr"]) == ("contract.pdf", 3, True)
        assert "contaminated barley" in " ".join(best["text"].split())
        shown = (await leafscar(replica, *search)).out
        assert ("page 3" in shown, "OCR" in shown) == (True, True)

    @pytest.mark.parametrize("degrees", [0, 1.5, 180])
    def test_a_stamped_scan_gives_its_words_and_its_stamp(self, tmp_path, degrees):
        [document] = by_ocr(tmp_path, "a.pdf", drawn(together(scanned(CLAUSE, degrees), lines(STAMP, y=820))))
        assert words(document) == f"{INDEMNITY} {STAMP}"
        assert [(section.page, section.ocr) for section in document.sections] == [(1, True)]

    def test_only_the_picture_on_a_typed_page_is_marked(self, tmp_path):
        [document] = by_ocr(tmp_path, "a.pdf", pasted(PICTURE))
        assert words(document).endswith(f"line 7 of the letter. {INDEMNITY}")
        assert [section.ocr for section in document.sections] == [False, True]

    def test_a_scanned_table_keeps_its_columns(self, tmp_path):
        columns = "Details\n\nRent\n\nRefund", "Debit\n\n915.00", "Credit\n\n\n\n48.20"
        page = together(*(lines(text, x=60 + 150 * n, y=600) for n, text in enumerate(columns)))
        [document] = by_ocr(tmp_path, "a.pdf", drawn(scanned(page)))
        assert document.text == "Details: Rent | Debit: 915.00\nDetails: Refund | Credit: 48.20"

    @pytest.mark.parametrize("kind", ["png", "jpeg", "bmp", "gif", "webp"])
    def test_an_image(self, tmp_path, kind):
        [document] = by_ocr(tmp_path, f"a.{kind}", saved_as(kind, PICTURE))
        assert (words(document), document.sections[0].ocr) == (INDEMNITY, True)

    def test_a_fax_has_a_page_for_each_image(self, tmp_path):
        [document] = by_ocr(
            tmp_path, "a.tif", saved_as("TIFF", PICTURE, Image.new("L", (99, 99), 255), PICTURE)
        )
        assert [section.page for section in document.sections] == [1, 3]

    @pytest.mark.parametrize(
        ("content", "cause"),
        [
            (b"other.png\n", "not really an image"),
            (b"BM.png\n", "not really an image"),
            (saved_as("PNG", PICTURE)[:200], "could not read it"),
            (saved_as("PNG", Image.new("L", A4, 255)), "holds no text"),
        ],
        ids=["a list of files", "one that starts as a bitmap does", "cut short", "blank"],
    )
    def test_an_image_that_cannot_be_read(self, tmp_path, content, cause):
        [refusal] = by_ocr(tmp_path, "a.png", content)
        assert cause in refusal.cause

    def test_a_page_that_takes_too_long_is_named(self, tmp_path, monkeypatch):
        monkeypatch.setattr(limits, "MAX_OCR_SECONDS", 0)
        document, gap = by_ocr(tmp_path, "a.pdf", drawn(lines("Typed."), scanned(CLAUSE)))
        assert (document.text, gap.cause.startswith("Page 2 is not read in full. OCR of one")) == (
            "Typed.",
            True,
        )

    def test_a_language_that_is_not_installed(self):
        with pytest.raises(FailedPrecondition, match=r"no language 'elvish'\. It has .*eng"):
            read_paths([], ocr=True, ocr_language="eng+elvish")


def test_a_part_that_is_written_in_keeps_its_mark_of_ocr():
    part, whole = Draft(), Draft()
    part.section("Picture 1", ocr=True)
    part.paragraph(INDEMNITY)
    whole.extend(part)
    assert [section.ocr for section in whole.finish("a", "a").sections] == [True]
