"""The secrets that are kept outside the database, so that its owner cannot forge what is in it."""

import hmac
import json
import os
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from tenacity import retry, retry_if_exception_type, wait_fixed

from leafscar.errors import FailedPrecondition
from leafscar.proof.notes import Signer
from leafscar.record.format import NotYet, short_id

T = TypeVar("T")

GRACE_SECONDS = 30.0
_NONCE_BYTES = 12


class KeyAwaited(NotYet):
    """A key is missing. It either arrives within the grace period, or is then treated as forged."""


@dataclass(frozen=True)
class _Generation:
    name: str
    ledger: bytes
    seed: bytes
    not_before: float

    @cached_property
    def signer(self) -> Signer:
        return Signer(self.name, self.seed)

    @cached_property
    def keyed(self) -> hmac.HMAC:
        """A keyed HMAC to copy, which is much cheaper than setting the key again."""
        return hmac.new(self.ledger, digestmod="sha256")

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), astuple(self)


class Keyring:
    """A key file: the log's name, a naming key, and generations of ledger and signing keys.

    The naming key never rotates, because the ids that it has hashed must keep matching.
    """

    def __init__(self, path: Path, grace_seconds: float = GRACE_SECONDS) -> None:
        self._path, self._grace = path, grace_seconds
        self._text = ""
        self._missed_since: float | None = None
        self.refresh()

    @classmethod
    def create(cls, path: Path, name: str = "") -> Self:
        name = name or f"leafscar/{short_id()}"
        Signer(name, bytes(32))  # Refuses a name that a signed note cannot carry.
        if path.exists():
            raise FailedPrecondition(f"{path} exists. A ledger cannot be read without its keys, so it stays.")
        _write(path, {"name": name, "naming": secrets.token_hex(32), "generations": [_new_generation(0)]})
        return cls(path)

    def rotate(self, after_seconds: float = 0) -> None:
        """Adds keys that take effect after a delay, which gives the file time to reach every replica."""
        file = json.loads(self._text)
        file["generations"].append(_new_generation(time.time() + after_seconds))
        _write(self._path, file)
        self.refresh()

    def refresh(self) -> None:
        try:
            if (text := self._path.read_text()) == self._text:
                return
            file = json.loads(text)
            self.name: str = file["name"]
            self._naming = bytes.fromhex(file["naming"])
            self._generations = [
                _Generation(
                    self.name, bytes.fromhex(g["ledger"]), bytes.fromhex(g["signing"]), g["not_before"]
                )
                for g in file["generations"]
            ]
            self._text, self._missed_since = text, None
        except (OSError, ValueError, KeyError, TypeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not a Leafscar key file"
            raise FailedPrecondition(
                f"Cannot read the keys in {self._path}: {cause}. For a new ledger, run `leafscar keys create`."
            ) from None

    @property
    def key_id(self) -> int:
        """The generation in use, counting from 1."""
        now = time.time()
        return max(id_ for id_, generation in enumerate(self._generations, 1) if generation.not_before <= now)

    @property
    def signer(self) -> Signer:
        return self._generations[self.key_id - 1].signer

    @property
    def verifier_keys(self) -> list[str]:
        """The verifier keys, oldest first."""
        return [generation.signer.verifier_key for generation in self._generations]

    def mac(self, key_id: int, message: bytes) -> bytes:
        mac = self._generations[key_id - 1].keyed.copy()
        mac.update(message)
        return mac.digest()

    def authentic(self, key_id: int, message: bytes, mac: bytes) -> bool:
        """Whether the MAC is valid. Raises `KeyAwaited` for a key that may not have reached this replica yet."""
        known = range(1, len(self._generations) + 1)
        if key_id in known:
            return hmac.compare_digest(self.mac(key_id, message), mac)
        # No MAC covers the key's number. If another key fits, someone has changed the number.
        renumbered = key_id < 1 or any(self.authentic(other, message, mac) for other in known)
        return not renumbered and self.look_again() and self.authentic(key_id, message, mac)

    def look_again(self) -> bool:
        """Reloads the key file after a key was not found, and returns whether it changed.

        During the grace period, raises `KeyAwaited` instead of returning False.
        """
        before = self._text
        with suppress(FailedPrecondition):  # The file may be in the midst of being replaced.
            self.refresh()
        if self._text != before:
            return True
        since = self._missed_since = self._missed_since or time.monotonic()
        if time.monotonic() - since < self._grace:
            raise KeyAwaited(
                "Another replica uses a key that this one lacks. Give every replica the newest key file."
            )
        return False

    def lacks(self, key_id: int) -> bool:
        return key_id > len(self._generations)

    def encrypt(self, key_id: int, data: bytes) -> bytes:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + AESGCM(self.mac(key_id, b"encryption")).encrypt(nonce, data, None)

    def decrypt(self, key_id: int, data: bytes) -> bytes:
        return AESGCM(self.mac(key_id, b"encryption")).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None)

    def hide(self, kind: str, *parts: str | bytes) -> str:
        """A keyed hash, which stands for a caller's text in a permanent record."""
        digest = hmac.new(self._naming, kind.encode(), "sha256")
        for part in parts:
            data = part.encode() if isinstance(part, str) else part
            digest.update(b"\0" + len(data).to_bytes(8))
            digest.update(data)
        return short_id(digest.digest())


@retry(retry=retry_if_exception_type(KeyAwaited), wait=wait_fixed(0.2))
async def once_keys_arrive(step: Callable[[], Awaitable[T]]) -> T:
    """Retries a step until the keys that it needs arrive, or the grace period ends."""
    return await step()


def _new_generation(not_before: float) -> dict[str, Any]:
    return {"ledger": secrets.token_hex(32), "signing": secrets.token_hex(32), "not_before": int(not_before)}


def _write(path: Path, file: dict[str, Any]) -> None:
    draft = path.with_name(f".{path.name}.{short_id()}")
    try:
        with open(draft, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as out:
            json.dump(file, out, indent=1)
            out.flush()
            os.fsync(out.fileno())
        draft.replace(path)
    except OSError as error:
        raise FailedPrecondition(f"Cannot write {path}: {error.strerror}.") from None
