"""ZIP and MBOX, as folders of the files and messages in them. Nothing is unpacked to disk."""

import hashlib
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from email.parser import BytesHeaderParser
from functools import partial
from typing import BinaryIO

from leafscar.errors import InvalidArgument
from leafscar.readers.decoding import likeliest
from leafscar.readers.formats import Member, damaged, is_litter
from leafscar.readers.reading import Reading

_ENCRYPTED, _NAME_IS_UTF8 = 0x1, 0x800  # A ZIP entry's flags.
# A sentence may begin with "From" too.
_POSTMARK = re.compile(rb"From (?:\S+ +[A-Z][a-z]{2},? .{0,20}\d:\d\d|(?:\S*@\S*|MAILER-DAEMON|-)?\s*$)")
_QUOTED_FROM = re.compile(rb"^>(>*From )", re.MULTILINE)


def zip_members(file: BinaryIO, reading: Reading) -> Iterator[Member]:
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
        reading.unpacked.count(sum(entry.file_size for entry in entries))
        encoding, notice = _encoding_of_names(entries, reading)
        paths = ((_path(entry, encoding), entry) for entry in entries if not entry.is_dir())
        wanted = [("/".join(path), entry) for path, entry in paths if path and not any(map(is_litter, path))]
        if not wanted:
            raise InvalidArgument("It holds no files. Check the export that made it.")
        for name, entry in sorted(wanted, key=lambda each: each[0]):
            yield Member(name, partial(_unpacked, archive, entry), reading, notice)
            notice = ""


def _encoding_of_names(entries: list[zipfile.ZipInfo], reading: Reading) -> tuple[str, str]:
    """That of the names which do not say that they are UTF-8, and a notice if it is a guess."""
    names = (each.filename for each in entries if not each.flag_bits & _NAME_IS_UTF8)
    parts = dict.fromkeys(part for name in names for part in name.split("/") if not part.isascii())
    if not parts:
        return "ascii", ""
    found = likeliest(" ".join(parts).encode("cp437"))
    if found == "utf-8" or reading.encoding:  # macOS writes UTF-8 without saying so.
        return "utf-8" if found == "utf-8" else reading.encoding or found, ""
    return found, f"The names in it are taken to be {found}. If they come out wrong, name it with --encoding."


def _path(entry: zipfile.ZipInfo, encoding: str) -> list[str]:
    """The folders and the name, with no way out of the archive."""
    name = entry.filename
    if not entry.flag_bits & _NAME_IS_UTF8:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode(encoding)
    return [part for part in re.split(r"[/\\]", name) if part not in ("", ".", "..")]


def _unpacked(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> BinaryIO:
    if entry.flag_bits & _ENCRYPTED:
        raise InvalidArgument("It is encrypted. Unpack the archive with its password first.")
    if not entry.file_size:
        raise InvalidArgument("It is empty. Check the export that made it.")
    with damaged("zip"), archive.open(entry) as packed:
        return io.BytesIO(packed.read(entry.file_size))


def mbox_members(file: BinaryIO, reading: Reading) -> Iterator[Member]:
    """A message is named after its Message-ID, so that it keeps its id when others come and go."""
    seen: Counter[str] = Counter()
    for message in _messages(file):
        identity = str(BytesHeaderParser().parsebytes(message[:100_000]).get("Message-ID", "")).strip()
        name = hashlib.sha256(identity.encode(errors="replace") or message.strip()).hexdigest()[:16]
        seen[name] += 1
        copy = f"-{seen[name]}" if seen[name] > 1 else ""
        yield Member(f"{name}{copy}.eml", partial(io.BytesIO, message), reading)


def _messages(file: BinaryIO) -> Iterator[bytes]:
    """Python's `mailbox` takes only a path, and this file may be in an archive."""
    first = next((line for line in file if line.strip()), b"")
    if not first.removeprefix(b"\xef\xbb\xbf").startswith(b"From "):
        raise InvalidArgument('It does not begin with "From ", as a mailbox does. Check its extension.')
    message = bytearray()
    for line in file:
        if _POSTMARK.match(line):
            yield _QUOTED_FROM.sub(rb"\1", message)
            message.clear()
        else:
            message += line
    yield _QUOTED_FROM.sub(rb"\1", message)
