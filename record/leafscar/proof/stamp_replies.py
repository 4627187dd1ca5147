"""Reads an RFC 3161 TimeStampResp as real authorities write it, which is more loosely than the verifier accepts."""

from typing import Annotated

from cryptography import x509
from cryptography.hazmat import asn1

from leafscar.proof import ProofError

_GRANTED, _GRANTED_WITH_MODS = 0, 1
_X509_CERTIFICATE = b"\x30"  # The set's other choices, such as attribute certificates, have context tags.
_FAILURES = {
    0: "badAlg",
    2: "badRequest",
    5: "badDataFormat",
    14: "timeNotAvailable",
    15: "unacceptedPolicy",
    16: "unacceptedExtension",
    17: "addInfoNotAvailable",
    25: "systemFailure",
}
"""PKIFailureInfo, by bit."""
_MOST_REASON_CHARACTERS = 300


@asn1.sequence
class _StatusInfo:
    status: int
    texts: list[str] | None
    failures: asn1.BitString | None


@asn1.sequence
class _SignedData:
    version: int
    digest_algorithms: asn1.TLV
    content: asn1.TLV
    # These two are sets, read as lists so that their order is not checked.
    certificates: Annotated[list[asn1.TLV] | None, asn1.Implicit(0)]
    revocations: Annotated[list[asn1.TLV] | None, asn1.Implicit(1)]
    signers: asn1.TLV


@asn1.sequence
class _Token:
    content_type: x509.ObjectIdentifier
    signed: Annotated[_SignedData, asn1.Explicit(0)]


@asn1.sequence
class _Reply:
    status: _StatusInfo
    token: _Token | None


def canonical(reply: bytes) -> bytes:
    """The reply in strict DER. It changes only what no signature covers, and raises ValueError for what is no reply.

    DigiCert and GlobalSign list their certificates as a chain, where DER wants a set to be sorted.
    """
    parsed = asn1.decode_der(_Reply, reply)
    if parsed.status.status not in (_GRANTED, _GRANTED_WITH_MODS) or parsed.token is None:
        raise ProofError(f"The authority granted no time stamp ({_reason(parsed.status)}).")
    parsed.status.status, signed = _GRANTED, parsed.token.signed
    certificates = {
        asn1.encode_der(each): each
        for each in signed.certificates or ()
        if each.tag_bytes == _X509_CERTIFICATE
    }
    signed.certificates = [certificates[der] for der in sorted(certificates)] or None
    signed.revocations = None
    return asn1.encode_der(parsed)


def _reason(info: _StatusInfo) -> str:
    bits = "".join(f"{byte:08b}" for byte in (info.failures.as_bytes()[:4] if info.failures else b""))
    failures = [name for bit, name in _FAILURES.items() if bits[bit : bit + 1] == "1"]
    # The texts come from outside, and go to a terminal.
    texts = [repr(text) for text in info.texts or ()]
    return (", ".join([*failures, *texts]) or "it gave no reason")[:_MOST_REASON_CHARACTERS]
