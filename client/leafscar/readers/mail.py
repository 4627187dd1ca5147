"""EML: one document of the headers, the body, and each attachment that we can read."""

import email
import email.policy
import email.utils
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC
from email.message import EmailMessage
from typing import BinaryIO, cast

from leafscar.errors import InvalidArgument
from leafscar.readers import formats
from leafscar.readers.decoding import decode, decode_escaped, wide_encoding
from leafscar.readers.draft import Draft, one_line
from leafscar.readers.reading import USUAL, Reading
from leafscar.readers.web import write_html

_HEADERS = ("From", "To", "Cc", "Bcc", "Date", "Subject")
_SIGNATURES = ("pkcs7-signature", "x-pkcs7-signature", "pgp-signature")
_MARKUP = re.compile(rb"<(head|style)\b.*?(?:</\1\s*>|\Z)|<[^<>]*>|&nbsp;", re.IGNORECASE | re.DOTALL)
_ENCRYPTED = ("encrypted", "pkcs7-mime", "x-pkcs7-mime")


def read_eml(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    data, encoding = file.read(), reading.encoding
    if wide_encoding(data[:4096]):
        data, encoding = decode(data, encoding=encoding).encode(), None
    message = email.message_from_bytes(
        data.removeprefix(b"\xef\xbb\xbf").lstrip(), policy=email.policy.default
    )
    if not any(name in message for name in (*_HEADERS, "Content-Type")):
        raise InvalidArgument("It has no mail headers. Check that its extension is right.")
    return _read_message(message, replace(reading, encoding=encoding))


def _read_message(message: EmailMessage, reading: Reading) -> Draft:
    if message.get_content_subtype() in _ENCRYPTED:
        raise InvalidArgument("It is encrypted or sealed with S/MIME or PGP. Save a decrypted copy.")
    draft, encoding = Draft(), reading.encoding
    headers = {name: value for name in _HEADERS if (value := _header(message, name, encoding))}
    draft.paragraph("\n".join(f"{name}: {value}" for name, value in headers.items()))
    parts = list(_parts(message))
    for part in filter(_is_body, parts):
        text = decode(_payload(part), part.get_content_charset(), encoding=encoding)
        if part.get_content_subtype() == "html":
            write_html(draft, text)
        else:
            draft.paragraph(text)
    for part in parts:
        if not _is_body(part):
            _attach(draft, part, reading)
    draft.title = headers.get("Subject", "")
    draft.metadata = {"from": headers.get("From", ""), "to": headers.get("To", "")}
    with suppress(ValueError, OverflowError):  # A date that cannot be read is still in the text.
        sent = email.utils.parsedate_to_datetime(headers.get("Date", ""))
        draft.metadata["date"] = sent.replace(tzinfo=sent.tzinfo or UTC).astimezone(UTC).isoformat()
    return draft


def _header(message: EmailMessage, name: str, encoding: str | None) -> str:
    """Read as free text: the strict parsers drop what they cannot read, and raw 8-bit headers are common."""
    raw = ", ".join(value for key, value in message.raw_items() if key.lower() == name.lower())
    unfolded = one_line(decode_escaped(raw, encoding))
    return one_line(str(email.policy.default.header_factory("Comments", unfolded)))


def _parts(part: EmailMessage) -> Iterator[EmailMessage]:
    """The leaves of the MIME tree. Of alternatives, only the last that has text, which is the fullest."""
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        yield part
        return
    children = cast(list[EmailMessage], part.get_payload())
    if part.get_content_subtype() == "alternative":
        children = list(filter(_has_text, children))[-1:] or children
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


def _attach(draft: Draft, part: EmailMessage, reading: Reading) -> None:
    name = one_line(part.get_filename() or "")
    if part.get_content_subtype() in _SIGNATURES or (
        part.get_content_maintype() == "image" and not part.is_attachment()
    ):
        return  # Logos and signatures are no loss.
    label = f"Attachment {name or part.get_content_type()}"
    if part.get_content_type() == "message/rfc822":
        name, content = "message.eml", cast(EmailMessage, part.get_payload(0)).as_bytes()
    else:
        content = _payload(part)
    formats.attach(draft, label, formats.Member(name, lambda: io.BytesIO(content), reading.within()))
