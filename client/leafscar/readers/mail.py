"""EML: one document of the headers, the body, and each attachment that we can read."""

import base64
import email
import email.policy
import email.utils
import io
import mimetypes
import quopri
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC
from email.message import EmailMessage
from functools import partial
from typing import BinaryIO, cast

from leafscar.errors import InvalidArgument
from leafscar.readers import formats, limits
from leafscar.readers.decoding import codec_named, decode, decode_escaped, wide_encoding
from leafscar.readers.draft import Draft, one_line
from leafscar.readers.pictures import write_pictures
from leafscar.readers.reading import USUAL, Reading
from leafscar.readers.web import write_html

_HEADERS = ("From", "To", "Cc", "Bcc", "Date", "Subject")
_NO_LOSS = ("pkcs7-signature", "x-pkcs7-signature", "pgp-signature", "css")
_MARKUP = re.compile(rb"<(head|style)\b.*?(?:</\1\s*>|\Z)|<[^<>]*>|&nbsp;", re.IGNORECASE | re.DOTALL)
_ENCODED_WORD = re.compile(r"=\?([\w-]+)\?(?=[bq]\?)", re.IGNORECASE)
_CALENDARS = ("text/calendar", "application/ics")
_TEXTS = {"text/plain": ".txt", "text/html": ".html", "text/csv": ".csv", "text/markdown": ".md"}
_TEXTS |= {"text/tab-separated-values": ".tsv", **dict.fromkeys(_CALENDARS, ".ics")}
_TYPES = mimetypes.MimeTypes()  # Python's own table, and not this machine's.
# The standard allows neither for an attached message, so Python does not undo them.
_TRANSFER_ENCODINGS: dict[str, Callable[[bytes], bytes]] = {
    "base64": base64.b64decode,
    "quoted-printable": quopri.decodestring,
}
_ENCRYPTED = ("encrypted", "pkcs7-mime", "x-pkcs7-mime")


def read_eml(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    data, encoding = file.read(), reading.encoding
    if wide_encoding(data[:4096]):
        data, encoding = decode(data, encoding=encoding).encode(), None
    limits.check_count(data.count(b"\n--"), limits.MAX_MAIL_PARTS, "MIME parts")
    message = email.message_from_bytes(
        data.removeprefix(b"\xef\xbb\xbf").lstrip(), policy=email.policy.default
    )
    if not any(name in message for name in (*_HEADERS, "Content-Type")):
        raise InvalidArgument("It has no mail headers. Check that its extension is right.")
    return read_message(message, replace(reading, encoding=encoding))


def read_message(message: EmailMessage, reading: Reading) -> Draft:
    if message.get_content_subtype() in _ENCRYPTED:
        raise InvalidArgument("It is encrypted or sealed with S/MIME or PGP. Save a decrypted copy.")
    draft, encoding = Draft(), reading.encoding
    headers = {name: value for name in _HEADERS if (value := _header(message, name, encoding))}
    draft.paragraph("\n".join(f"{name}: {value}" for name, value in headers.items()))
    parts = list(_parts(message))
    sheets = (part for part in parts if part.get_content_type() == "text/css" and not part.is_attachment())
    css = "\n".join(_payload(part).decode(errors="replace") for part in sheets)  # Those of a saved page.
    for part in filter(_is_body, parts):
        text = decode(_payload(part), part.get_content_charset(), encoding=encoding, notice=draft.notice)
        if part.get_content_subtype() == "html":
            write_html(draft, text, reading, css=css, is_mail="Snapshot-Content-Location" not in message)
        else:
            draft.paragraph(text.replace(" \n", "") if part.get_param("delsp") == "yes" else text)
    _write_enclosures(draft, [part for part in parts if not _is_body(part)], reading)
    draft.title = headers.get("Subject", "")
    draft.metadata = {"from": headers.get("From", ""), "to": headers.get("To", "")}
    with suppress(ValueError, OverflowError):  # A date that cannot be read is still in the text.
        sent = email.utils.parsedate_to_datetime(headers.get("Date", ""))
        in_utc = sent.replace(tzinfo=sent.tzinfo or UTC).astimezone(UTC)
        draft.metadata["date"] = (in_utc if in_utc.date() == sent.date() else sent).isoformat()
    return draft


def _header(message: EmailMessage, name: str, encoding: str | None) -> str:
    """Read as free text: the strict parsers drop what they cannot read, and raw 8-bit headers are common."""
    raw = ", ".join(value for key, value in message.raw_items() if key.lower() == name.lower())
    unfolded = _ENCODED_WORD.sub(_in_known_charset, one_line(_as_text(raw, message, encoding)))
    return one_line(str(email.policy.default.header_factory("Comments", unfolded)))


def _as_text(header: str, message: EmailMessage, encoding: str | None) -> str:
    """A header is too short for a sure guess, so the charset of the body is tried first."""
    charset = next(filter(None, message.get_charsets()), None)
    if charset and not encoding and not header.isascii():
        return decode(header.encode("utf-8", "surrogateescape"), charset)
    return decode_escaped(header, encoding)


def _in_known_charset(word: re.Match[str]) -> str:
    """Outlook names some charsets as only the web does."""
    try:
        return f"=?{codec_named(word[1])}?"
    except InvalidArgument:
        return word[0]


def _parts(part: EmailMessage) -> Iterator[EmailMessage]:
    """The leaves of the MIME tree. Of alternatives, the last that has text, and any invitation."""
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        yield part
        return
    children = cast(list[EmailMessage], part.get_payload())
    if part.get_content_subtype() == "alternative":
        others = [child for child in children if child.get_content_type() in _CALENDARS]
        fullest = list(filter(_has_text, children))[-1:]
        children = fullest + others if fullest else children
    for child in children:
        yield from _parts(child)


def _has_text(part: EmailMessage) -> bool:
    """An HTML alternative may be only a picture."""
    if part.is_multipart():
        return any(map(_has_text, cast(list[EmailMessage], part.get_payload())))
    return _is_body(part) and bool(_MARKUP.sub(b"", _payload(part)).strip())


def _is_body(part: EmailMessage) -> bool:
    textual = part.get_content_type() in ("text/plain", "text/html")
    unsplit = part.get_content_maintype() == "multipart" and not part.is_multipart()  # A lost boundary.
    return (textual or unsplit) and not part.is_attachment()


def _payload(part: EmailMessage) -> bytes:
    return cast(bytes | None, part.get_payload(decode=True)) or b""


def _write_enclosures(draft: Draft, parts: list[EmailMessage], reading: Reading) -> None:
    pictures, calendars = [], set()
    for number, part in enumerate(parts, 1):
        if part.get_content_maintype() == "image" and not part.is_attachment():
            pictures.append((_name(part) or f"image {number}", _payload(part)))
        elif part.get_content_type() in _CALENDARS:
            if (words := b"".join(_payload(part).split())) not in calendars:  # It is often sent twice.
                _attach(draft, "Invitation", part, reading)
            calendars.add(words)
        elif part.get_content_subtype() == "rtf" and not (part.is_attachment() or _name(part)):
            draft.extend(formats.read("body.rtf", io.BytesIO(_payload(part)), reading))
        elif part.get_content_subtype() not in _NO_LOSS:
            _attach(draft, f"Attachment {_name(part) or part.get_content_type()}", part, reading)
    write_pictures(draft, pictures, reading)


def _name(part: EmailMessage) -> str:
    return one_line(part.get_filename() or "")


def _attach(draft: Draft, label: str, part: EmailMessage, reading: Reading) -> None:
    name, kind = _name(part), part.get_content_type()
    if kind in ("message/rfc822", "message/global"):
        name = "message.eml"
    elif part.get_content_subtype().endswith("ms-tnef"):
        name = "winmail.dat"
    elif kind.startswith("message/"):  # A report on delivery.
        name = "report.txt"
    elif not formats.is_supported(name) and name.lower() != "winmail.dat":
        name = (name or "file") + _declared_extension(name, kind)
    formats.attach(
        draft, label, formats.Member(name, partial(_content, part, name, reading), reading.within())
    )


def _declared_extension(name: str, kind: str) -> str:
    """Empty if the type says nothing. Then a name with no extension is read by its content."""
    if kind == "text/plain" and formats.extension(name):
        return ""  # Some mailers say so of anything.
    declared = _TEXTS.get(kind) or _TYPES.guess_extension(kind) or ""
    return declared if formats.is_supported(f"file{declared}") else ""


def _content(part: EmailMessage, name: str, reading: Reading) -> BinaryIO:
    if part.is_multipart():
        inner = cast(list[EmailMessage], part.get_payload())
        unpack = _TRANSFER_ENCODINGS.get(
            str(part.get("Content-Transfer-Encoding", "")).strip().lower(), bytes
        )
        with formats.damaged("eml"):
            return io.BytesIO(unpack(b"".join(each.as_bytes() for each in inner)))
    data, charset = _payload(part), part.get_content_charset("us-ascii")
    if charset != "us-ascii" and formats.extension(name) in _TEXTS.values() and not reading.encoding:
        data = decode(data, charset).encode("utf-8-sig")  # Its reader cannot know what the mail declared.
    return io.BytesIO(data)
