"""Which reader takes which file. Each is imported when first needed, as its library is slow to load."""

from importlib import import_module
from pathlib import PurePath
from typing import BinaryIO

from leafscar.distribution import extra
from leafscar.errors import InvalidArgument, LeafscarError
from leafscar.readers.draft import Draft

JSON_LINES = (".jsonl", ".ndjson")

# The format's name, its module and function, and its extensions.
_READERS = (
    ("text", "plain", "read_text", ("", ".txt", ".text", ".log", ".rst")),
    ("markdown", "plain", "read_markdown", (".md", ".markdown")),
    ("csv", "delimited", "read_delimited", (".csv",)),
    ("tsv", "delimited", "read_delimited", (".tsv", ".tab")),
    ("html", "web", "read_html", (".html", ".htm", ".xhtml")),
    ("eml", "mail", "read_eml", (".eml",)),
    ("pdf", "pdf", "read_pdf", (".pdf",)),
    ("docx", "word", "read_docx", (".docx",)),
    ("xlsx", "excel", "read_xlsx", (".xlsx", ".xlsm")),
)
_BINARY = ("pdf", "docx", "xlsx")  # They have no encoding to choose.


def read(name: str, file: BinaryIO, encoding: str | None = None) -> Draft:
    """Reads a file by its name's extension. Raises InvalidArgument with the cause."""
    extension = PurePath(name).suffix.lower()
    for format_name, module, function, extensions in _READERS:
        if extension not in extensions:
            continue
        with extra("readers"):
            reader = getattr(import_module(f"leafscar.readers.{module}"), function)
        try:
            draft: Draft = reader(file) if format_name in _BINARY else reader(file, encoding)
        except LeafscarError:
            raise
        except Exception as error:
            # Fed a damaged file, these libraries raise errors of any class, and the other files must go in.
            raise InvalidArgument(
                f"It is corrupt, or is not really {format_name.upper()} ({type(error).__name__}). "
                "Open it in its own program and save it again."
            ) from error
        draft.metadata["format"] = format_name
        return draft
    raise InvalidArgument(
        f"The format {extension} is not supported. "
        "Convert it to PDF, DOCX, XLSX, HTML, EML, CSV, TSV, Markdown, text or JSONL."
    )
