"""Which reader takes which file. Each is imported when first needed, as its library is slow to load."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import PurePath
from typing import Any, BinaryIO, NamedTuple

from leafscar.distribution import extra
from leafscar.errors import InvalidArgument, LeafscarError
from leafscar.readers.draft import Draft
from leafscar.readers.reading import USUAL, Reading

JSON_LINES = (".jsonl", ".ndjson")

# The format's name, its module and function, and its extensions. A reader takes a file and a `Reading`.
_READERS = (
    ("text", "plain", "read_text", ("", ".txt", ".text", ".log", ".rst")),
    ("markdown", "plain", "read_markdown", (".md", ".markdown")),
    ("csv", "delimited", "read_delimited", (".csv",)),
    ("tsv", "delimited", "read_delimited", (".tsv", ".tab")),
    ("html", "web", "read_html", (".html", ".htm", ".xhtml")),
    ("eml", "mail", "read_eml", (".eml",)),
    ("pdf", "pdf", "read_pdf", (".pdf",)),
    ("image", "ocr", "read_image", (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".gif", ".bmp", ".webp")),
    ("docx", "word", "read_docx", (".docx", ".docm", ".dotx", ".dotm")),
    ("xlsx", "excel", "read_xlsx", (".xlsx", ".xlsm", ".xltx", ".xltm")),
    ("xls", "excel_binary", "read_xls", (".xls",)),
    ("pptx", "slides", "read_pptx", (".pptx", ".pptm", ".ppsx")),
    ("ppt", "slides", "read_ppt", (".ppt", ".pps")),
    ("doc", "word_binary", "read_doc", (".doc",)),
    ("rtf", "rich_text", "read_rtf", (".rtf",)),
    ("odt", "opendocument", "read_odt", (".odt",)),
    ("ods", "opendocument", "read_ods", (".ods",)),
    ("odp", "opendocument", "read_odp", (".odp",)),
    ("json", "trees", "read_json", (".json",)),
    ("xml", "trees", "read_xml", (".xml",)),
    ("tnef", "winmail", "read_winmail", (".tnef",)),
    ("epub", "epub", "read_epub", (".epub",)),
    ("msg", "outlook", "read_msg", (".msg",)),
    ("mhtml", "mail", "read_eml", (".mht", ".mhtml")),
    ("ics", "invitations", "read_ics", (".ics",)),
)
# These say little. Programs save RTF as .doc, and HTML as .xls, since Office opens both.
_LOOSE = ("", ".doc", ".rtf", ".xls", ".ppt")
_EXTENSION = re.compile(r"\.(?:[a-z][a-z0-9]*|7z)")
# Files that are read as a folder is, and the function in `archives` that lists each.
_ARCHIVES = {".zip": "zip_members", ".mbox": "mbox_members"}
# What operating systems and editors leave in a folder, beside names that start with a dot or `~$`.
_LITTER = frozenset(("thumbs.db", "desktop.ini", "__macosx", "__pycache__"))


class Member(NamedTuple):
    """A file in an archive."""

    name: str
    open: Callable[[], BinaryIO]
    """Raises InvalidArgument with the cause."""
    reading: Reading
    notice: str = ""
    """What to report of the whole archive."""


def extension(name: str) -> str:
    """Empty where the dot is part of the name, as in `Apache-2.0`."""
    suffix = PurePath(name).suffix.lower()
    return suffix if _EXTENSION.fullmatch(suffix) else ""


def stem(name: str) -> str:
    """The file's name without its extension."""
    return PurePath(name).stem if extension(name) else PurePath(name).name


def is_supported(name: str) -> bool:
    """Whether the name has an extension that is read as one document."""
    known = (*_ARCHIVES, *(each for *_, extensions in _READERS for each in extensions))
    return extension(name) != "" and extension(name) in known


def is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _LITTER


def holds_many(name: str) -> bool:
    """Whether the file may hold any number of documents."""
    return extension(name) in (*JSON_LINES, *_ARCHIVES)


def read(name: str, file: BinaryIO, reading: Reading = USUAL) -> Draft:
    """Reads a file by its name's extension, as one document. Raises InvalidArgument with the cause."""
    if PurePath(name).name.lower() == "winmail.dat":
        name = "winmail.tnef"
    if extension(name) in _LOOSE:
        name = "file" + _load("signatures", "real_extension")(file, extension(name))
    if extension(name) in _ARCHIVES:
        draft = Draft()
        for member in members(name, file, reading):
            attach(draft, member.name, member)
        return draft
    for format_name, module, function, extensions in _READERS:
        if extension(name) in extensions:
            reader: Callable[[BinaryIO, Reading], Draft] = _load(module, function)
            with damaged(format_name):
                draft = reader(file, reading)
            draft.metadata["format"] = format_name
            return draft
    raise InvalidArgument(
        f"The format {extension(name)} is not supported. "
        "Convert it to PDF, DOCX, XLSX, PPTX, HTML, EML, CSV, Markdown, text or JSONL."
    )


def members(name: str, file: BinaryIO, reading: Reading) -> Iterator[Member]:
    lister = _load("archives", _ARCHIVES[extension(name)])
    with damaged(extension(name)[1:]):
        yield from lister(file, reading.within())


def attach(draft: Draft, label: str, member: Member) -> None:
    """Appends a file under `label`. One that cannot be read is a gap, and the rest still goes in."""
    if member.notice:
        draft.notice(member.notice)
    try:
        enclosed = read(member.name, member.open(), member.reading)
    except InvalidArgument as error:
        draft.paragraph(label)
        draft.gaps.append(f"{label}: {error}")
    else:
        draft.enclose(label, enclosed)


@contextmanager
def damaged(format_name: str) -> Iterator[None]:
    """Fed a damaged file, libraries raise errors of any class, and the other files must go in."""
    try:
        yield
    except LeafscarError:
        raise
    except Exception as error:
        raise InvalidArgument(
            f"It is corrupt, or is not really {format_name.upper()} ({type(error).__name__}). "
            "Open it in its own program and save it again."
        ) from error


def _load(module: str, function: str) -> Any:
    with extra("readers"):
        return getattr(import_module(f"leafscar.readers.{module}"), function)
