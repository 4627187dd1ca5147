"""A second verifier, written from docs/formats.md with none of our code, accepts a released bundle."""

import hmac
import json
from base64 import b64decode
from hashlib import sha256
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from leafscar.ledger import Keyring

RELEASE = Path(__file__).with_name("0.1.0")


def root_from(leaf, index, size, proof):
    """RFC 6962: the last hash of a proof is the sibling at the top."""
    if size == 1:
        assert not proof
        return leaf
    split, sibling = 1 << (size - 1).bit_length() - 1, b64decode(proof[-1])
    if index < split:
        return sha256(b"\1" + root_from(leaf, index, split, proof[:-1]) + sibling).digest()
    return sha256(b"\1" + sibling + root_from(leaf, index - split, size - split, proof[:-1])).digest()


def roots_of(old, new, proof, old_root, whole=True):
    """RFC 6962: the old root and the new that a consistency proof leads to."""
    if old == new:
        assert len(proof) == (not whole)
        return (old_root, old_root) if whole else (b64decode(proof[0]),) * 2
    split, sibling = 1 << (new - 1).bit_length() - 1, b64decode(proof[-1])
    if old <= split:
        before, after = roots_of(old, split, proof[:-1], old_root, whole)
        return before, sha256(b"\1" + after + sibling).digest()
    roots = roots_of(old - split, new - split, proof[:-1], old_root, whole=False)
    return tuple(sha256(b"\1" + sibling + root).digest() for root in roots)


def commitment(line, key):
    return hmac.digest(b64decode(line["salt"]), line[key].encode(), "sha256")


def test_the_format_page_is_enough_to_check_a_bundle():
    header, *lines = map(json.loads, (RELEASE / "bundle.jsonl").read_bytes().rstrip().split(b"\n"))
    public = b64decode(Keyring(RELEASE / "keys.json").verifier_keys[-1].split("+", 2)[2])[1:]
    text, signature = header["checkpoint"].split("\n\n")
    Ed25519PublicKey.from_public_bytes(public).verify(
        b64decode(signature.split()[2])[4:], f"{text}\n".encode()
    )
    _, size, root = text.split("\n")

    passages = {line["chunk"]: commitment(line, "passage") for line in lines if "chunk" in line}
    heads, records = {}, []
    for line in (line for line in lines if "record" in line):
        record, leaf = json.loads(line["record"]), sha256(b"\0" + line["record"].encode()).digest()
        assert root_from(leaf, line["position"], int(size), line["proof"]) == b64decode(root)
        assert b64decode(record.get("commitment", "")) == (
            commitment(line, "content") if "salt" in line else b""
        )
        assert b64decode(record.get("previous", "")) == heads.get(record["stream"], b"")
        for chunk in record.get("toolCallFinished", {}).get("shown", []):
            assert b64decode(chunk["commitment"]) == passages[chunk["id"]]
        heads[record["stream"]] = leaf
        records.append(record)
    assert "runCompleted" in [record for record in records if record["stream"] == header["run"]][-1]
