"""Draws PDFs as other programs do, and scans of them."""

import io

import pypdfium2
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import SimpleDocTemplate

from tests.client.readers.files import read_one

A4 = 595, 842
PROSE = ParagraphStyle("prose", fontName="Times-Roman", fontSize=10, leading=12, spaceAfter=6)


def drawn(*pages, size=A4):
    """Each page is a function that draws on the canvas."""
    canvas = Canvas(io.BytesIO(), pagesize=size, invariant=True)
    for page in pages:
        canvas.setFont("Helvetica", 11)
        page(canvas)
        canvas.showPage()
    return canvas.getpdfdata()


def lines(text, x=60, y=760):
    def draw(canvas):
        for at, line in enumerate(text.splitlines()):
            canvas.drawString(x, y - 14 * at, line)

    return draw


def together(*parts):
    return lambda canvas: [part(canvas) for part in parts]


def flowed(*story):
    SimpleDocTemplate(file := io.BytesIO(), pagesize=A4, invariant=True).build(list(story))
    return file.getvalue()


def stream(content):
    return f"<</Length {len(content)}>>stream\n{content}\nendstream"


def by_hand(content, sixth, *, catalog="", resources="", font=""):
    """One page in the font `/F`, for what ReportLab cannot write. The other entries may refer to object 6."""
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{catalog}>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Resources<</Font<</F 4 0 R>>{resources}>>/Contents 5 0 R>>",
        f"<</Type/Font/Subtype/Type1/BaseFont/Courier/Encoding/WinAnsiEncoding{font}>>",
        stream(content),
        sixth,
    ]
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF".encode()


def image_of(page, size=A4):
    return pypdfium2.PdfDocument(drawn(page, size=size))[0].render(200 / 72, grayscale=True).to_pil()


def scanned(page, degrees=0):
    image = image_of(page).rotate(degrees, fillcolor=255)
    return lambda canvas: canvas.drawImage(ImageReader(image), 0, 0, *A4)


def text_of(folder, content):
    return read_one(folder, "a.pdf", content).text


def words_of(folder, content):
    return " ".join(text_of(folder, content).split())
