"""MSG, Outlook's own form of a message. It is put into MIME, and so reads as the same message in EML does."""

import email.parser
import email.policy
import email.utils
import io
import struct
from collections.abc import Iterator
from email.message import EmailMessage
from typing import Any, BinaryIO

import compressed_rtf
import olefile
from oxmsg import properties as stored
from oxmsg.domain.encodings import encoding_from_codepage
from oxmsg.storage import Storage

from leafscar.errors import InvalidArgument
from leafscar.readers import limits
from leafscar.readers.decoding import code_page, decode
from leafscar.readers.draft import Draft, one_line
from leafscar.readers.mail import read_message
from leafscar.readers.reading import USUAL, Reading

# The ids of properties, from [MS-OXPROPS].
_CLASS, _SUBJECT, _SENT, _DELIVERED, _HEADERS = 0x001A, 0x0037, 0x0039, 0x0E06, 0x007D
_SENDER, _SENDER_ADDRESSES = 0x0C1A, (0x5D01, 0x0C1F)
_RECIPIENT_KIND, _NAME, _ADDRESSES = 0x0C15, 0x3001, (0x39FE, 0x3003)
_TEXT, _RTF, _HTML = 0x1000, 0x1009, 0x1013
_DATA, _FILE_NAMES, _MEDIA_TYPE, _CONTENT_ID = 0x3701, (0x3707, 0x3704, _NAME), 0x370E, 0x3712
_STARTS, _ENDS, _LOCATION = 0x820D, 0x820E, 0x8208  # Each file gives these ids of its own.
_CODE_PAGE, _INTERNET_CODE_PAGE, _NARROW_STRING = 0x3FFD, 0x3FDE, 0x001E
_INNER_MESSAGE = "__substg1.0_3701000D"
# How many bytes come before the properties.
_OF_FILE, _OF_INNER_MESSAGE, _OF_PART = 32, 24, 8


class Properties(stored.Properties):
    """The library has names that Python lacks for some code pages, and reads a message's parts in Latin-9."""

    def __init__(self, storage: Any, offset: int, message: "Properties | None" = None) -> None:
        super().__init__(storage, offset)
        self._narrow = {each.name: each.bytes_ for each in storage.streams}
        self.codec: str | None = self.codec_of(_CODE_PAGE) or (message.codec if message else None)

    def codec_of(self, key: int) -> str | None:
        number = self.int_prop_value(key)
        return (code_page(number) or encoding_from_codepage(number)) if number else None

    def str_prop_value(self, pid: int) -> str | None:
        if (data := self._narrow.get(f"__substg1.0_{pid:04X}{_NARROW_STRING:04X}")) is None:
            return super().str_prop_value(pid)
        codec = self.codec or self.codec_of(_INTERNET_CODE_PAGE)
        return data.decode(codec, "replace") if codec else decode(data.rstrip(b"\0"))


def read_msg(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    with olefile.OleFileIO(io.BytesIO(limits.read_binary(file))) as ole:
        root = Storage.from_ole(ole)
    return read_message(_message(root, Properties(root, _OF_FILE), dict(_named_ids(root))), reading)


def _message(storage: Any, properties: Properties, ids: dict[int, int]) -> EmailMessage:
    if (properties.str_prop_value(_CLASS) or "").upper() == "IPM.NOTE.SMIME":
        raise InvalidArgument("It is encrypted or sealed with S/MIME. Save a decrypted copy.")
    message = EmailMessage(email.policy.default.clone(utf8=True))
    message.make_mixed()
    for name, value in _headers(storage, properties).items():
        message.set_raw(name, one_line(value))
    message.attach(_part("text/plain; charset=utf-8", "\n".join(_meeting(properties, ids)).encode()))
    message.attach(_body(properties))
    for attachment in storage.iter_attachment_storages():
        message.attach(_attachment(attachment, properties, ids))
    return message


def _headers(storage: Any, properties: Properties) -> dict[str, str]:
    """Those that it travelled with, where it has any. Mail within one Exchange server has none."""
    sent = properties.date_prop_value(_SENT) or properties.date_prop_value(_DELIVERED)
    people = [Properties(each, _OF_PART, properties) for each in storage.iter_recipient_storages()]
    headers = {
        "From": _person(properties, _SENDER, _SENDER_ADDRESSES),
        "Date": email.utils.format_datetime(sent) if sent else "",
    }
    for kind, name in enumerate(("To", "Cc", "Bcc"), 1):
        chosen = (each for each in people if (each.int_prop_value(_RECIPIENT_KIND) or 1) & 3 == kind)
        headers[name] = ", ".join(_person(each, _NAME, _ADDRESSES) for each in chosen)
    travelled = email.parser.HeaderParser().parsestr(_first(properties, _HEADERS))
    return {name: str(travelled.get(name, own)) for name, own in headers.items()} | {
        "Subject": _first(properties, _SUBJECT)
    }


def _person(properties: Properties, name_id: int, address_ids: tuple[int, ...]) -> str:
    name, address = _first(properties, name_id), _first(properties, *address_ids)
    if "@" not in address or name in ("", address):  # Exchange has addresses that mean nothing outside it.
        return name or address
    return f'"{name}" <{address}>' if "," in name else f"{name} <{address}>"


def _meeting(properties: Properties, ids: dict[int, int]) -> Iterator[str]:
    if _first(properties, _CLASS).startswith(("IPM.Schedule", "IPM.Appointment")):
        for label, name in (("Starts", _STARTS), ("Ends", _ENDS)):
            if moment := properties.date_prop_value(ids.get(name, 0)):
                yield f"{label}: {moment:%Y-%m-%d %H:%M} UTC"
        if location := _first(properties, ids.get(_LOCATION, 0)):
            yield f"Location: {location}"


def _body(properties: Properties) -> EmailMessage:
    forms = EmailMessage()
    forms.make_alternative()
    forms.attach(_part("text/plain; charset=utf-8", (text := _first(properties, _TEXT)).encode()))
    if html := properties.binary_prop_value(_HTML):
        codec = properties.codec_of(_INTERNET_CODE_PAGE) or properties.codec
        page = html.decode(codec, "replace") if codec else decode(html)
        forms.attach(_part("text/html; charset=utf-8", page.encode()))
    elif page := _first(properties, _HTML):
        forms.attach(_part("text/html; charset=utf-8", page.encode()))
    elif packed := properties.binary_prop_value(_RTF):
        rtf = compressed_rtf.decompress(packed)
        if not text or rb"\strike" in rtf or rb"\trowd" in rtf:  # The plain body has no marks or tables.
            return _part("application/rtf", rtf)
    return forms


def _attachment(storage: Any, message: Properties, ids: dict[int, int]) -> EmailMessage:
    properties = Properties(storage, _OF_PART, message)
    inner = next((each for each in storage.storages if each.name == _INNER_MESSAGE), None)
    kind = _first(properties, _MEDIA_TYPE).lower() or "application/octet-stream"
    if inner and any(stream.name.startswith("__properties") for stream in inner.streams):
        part = EmailMessage()
        part["Content-Type"] = "message/rfc822"
        part.attach(_message(inner, Properties(inner, _OF_INNER_MESSAGE, message), ids))
    elif kind == "multipart/signed":  # It is the whole of a signed message, in MIME.
        return email.message_from_bytes(
            properties.binary_prop_value(_DATA) or b"", policy=email.policy.default
        )
    else:
        part = _part(
            "application/octet-stream" if kind.startswith("message/") else kind,
            properties.binary_prop_value(_DATA) or b"",
        )
    is_inline = kind.startswith("image/") and _first(properties, _CONTENT_ID)
    part.add_header(
        "Content-Disposition",
        "inline" if is_inline else "attachment",
        filename=one_line(_first(properties, *_FILE_NAMES)),
    )
    return part


def _part(kind: str, data: bytes) -> EmailMessage:
    part = EmailMessage()
    part.set_content(data, "application", "octet-stream")
    part.replace_header("Content-Type", one_line(kind))
    return part


def _first(properties: Properties, *ids: int) -> str:
    return next(filter(None, map(properties.str_prop_value, ids)), "").rstrip("\0")


def _named_ids(root: Storage) -> Iterator[tuple[int, int]]:
    """Each standard id of a property with the id that it has in this file."""
    streams = (
        stream
        for storage in root.storages
        if storage.name.startswith("__nameid")
        for stream in storage.streams
    )
    for entries in (stream.bytes_ for stream in streams if stream.name.endswith("00030102")):
        for standard, kind, index in struct.iter_unpack("<IHH", entries[: len(entries) // 8 * 8]):
            if not kind & 1:  # Else it has a name, and no id.
                yield standard, 0x8000 + index
