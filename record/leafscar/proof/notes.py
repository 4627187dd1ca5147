"""C2SP signed notes with Ed25519 keys, and the checkpoints that they carry."""

import base64
import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from leafscar.errors import InvalidArgument
from leafscar.proof import ProofError
from leafscar.proof.merkle import HASH_SIZE

_ED25519 = b"\x01"
_MAX_SIGNATURES = 100
_NAME = r"[^\s+\x00-\x1f\ud800-\udfff]+"
_TEXT = re.compile(r"[^\x00-\x09\x0b-\x1f\ud800-\udfff]*\n")
_VERIFIER_KEY = re.compile(rf"({_NAME})\+([0-9a-f]{{8}})\+([A-Za-z0-9+/]{{44}})")
_SIGNATURE_LINE = re.compile(rf"— ({_NAME}) (\S+)")
_CHECKPOINT = re.compile(r"([^\n]+)\n(0|[1-9][0-9]{0,19})\n(\S+)\n(?:[^\n]+\n)*")


class UnknownSigner(ProofError):
    """A well-formed note that none of the given keys signed."""


class Signer:
    """Signs notes under `name`, with the key that the 32 bytes of `seed` give."""

    def __init__(self, name: str, seed: bytes) -> None:
        if not re.fullmatch(_NAME, name):
            raise InvalidArgument(f"{name!r} cannot name a key. Use a name with no space and no plus sign.")
        if len(seed) != 32:
            raise InvalidArgument(f"An Ed25519 seed has 32 bytes, not {len(seed)}.")
        self.name = name
        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        public = _ED25519 + self._key.public_key().public_bytes_raw()
        self._id = _key_id(name, public)
        self.verifier_key = f"{name}+{self._id.hex()}+{_encode(public)}"

    def sign(self, text: str) -> str:
        if not _TEXT.fullmatch(text):
            raise InvalidArgument("A note's text must end in a newline and hold no other control character.")
        return f"{text}\n— {self.name} {_encode(self._id + self._key.sign(text.encode()))}\n"


def open_note(note: str, verifier_keys: Iterable[str]) -> str:
    """Returns the text of a note that at least one of the keys signed.

    Signatures by other keys, such as a witness's, are ignored. A bad one by a given key is an error.
    """
    trusted = dict(parse_key(key) for key in verifier_keys)
    text, signatures = _split(note)
    known = [(name, signature) for name, signature in signatures if (name, signature[:4]) in trusted]
    if not known:
        signers = ", ".join(f"{name}+{signature[:4].hex()}" for name, signature in signatures)
        raise UnknownSigner(f"The note is not signed by a key that you gave. It names {signers!r}.")
    for name, signature in known:
        try:
            trusted[name, signature[:4]].verify(signature[4:], text.encode())
        except InvalidSignature:
            raise ProofError(f"The signature by {name} does not match the note's text.") from None
    return text


@dataclass(frozen=True)
class Checkpoint:
    """A log's statement that its first `size` leaves have this `root`."""

    origin: str
    size: int
    root: bytes

    def text(self) -> str:
        return f"{self.origin}\n{self.size}\n{_encode(self.root)}\n"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads what `open_note` returned. Extension lines after the third are allowed and dropped."""
        match = _CHECKPOINT.fullmatch(text)
        if not match or len(root := _decode(match[3])) != HASH_SIZE:
            raise ProofError("A checkpoint is three lines: an origin, a size and a SHA-256 root in base64.")
        return cls(match[1], int(match[2]), root)


def _split(note: str) -> tuple[str, list[tuple[str, bytes]]]:
    body, blank, block = note.rpartition("\n\n")
    lines = block.removesuffix("\n").split("\n")
    matches = [match for line in lines[:_MAX_SIGNATURES] if (match := _SIGNATURE_LINE.fullmatch(line))]
    if not blank or not _TEXT.fullmatch(note) or len(matches) != len(lines):
        raise ProofError("This is not a signed note: text, an empty line, then lines of signatures.")
    return body + "\n", [(match[1], _decode(match[2])) for match in matches]


def parse_key(key: str) -> tuple[tuple[str, bytes], Ed25519PublicKey]:
    if match := _VERIFIER_KEY.fullmatch(key.strip()):
        name, key_id, public = match[1], bytes.fromhex(match[2]), _decode(match[3])
        if public.startswith(_ED25519) and key_id == _key_id(name, public):
            return (name, key_id), Ed25519PublicKey.from_public_bytes(public[1:])
    # The text is not repeated, in case someone has passed a private key.
    raise InvalidArgument(
        "That is not an Ed25519 verifier key. Copy it whole: it reads NAME+ID+BASE64.", field="key"
    )


def _key_id(name: str, public: bytes) -> bytes:
    return hashlib.sha256(name.encode() + b"\n" + public).digest()[:4]


def _encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _decode(text: str) -> bytes:
    """Accepts only the canonical form, so that no character can change unnoticed."""
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        raise ProofError("The note holds text that should be base64 and is not.") from None
    if _encode(data) != text:
        raise ProofError("The note holds base64 that is not in its canonical form.")
    return data
