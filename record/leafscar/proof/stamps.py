"""RFC 3161 time stamps."""

from collections.abc import Sequence
from datetime import datetime

from cryptography import x509
from rfc3161_client import VerificationError, VerifierBuilder, decode_timestamp_response

from leafscar.errors import InvalidArgument
from leafscar.proof import ProofError
from leafscar.proof.stamp_replies import canonical

Roots = Sequence[x509.Certificate]


def roots_in(pem: bytes, source: str) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        raise InvalidArgument(
            f"{source} holds no certificate. Give the time-stamping authority's root, in PEM."
        ) from None


def check_stamp(reply: bytes, message: bytes, roots: Roots, nonce: int | None = None) -> datetime:
    """The time at which an authority under one of the roots saw the message. `reply` is a TimeStampResp."""
    verifier = VerifierBuilder(roots=list(roots), nonce=nonce).build()
    try:
        response = decode_timestamp_response(canonical(reply))
        verifier.verify_message(response, message)
        return response.tst_info.gen_time
    except VerificationError as error:
        raise ProofError(f"The time stamp does not verify against that root ({str(error)[:200]}).") from None
    except (ValueError, x509.InvalidVersion, x509.DuplicateExtension, x509.UnsupportedGeneralNameType):
        raise ProofError("The time stamp is not an RFC 3161 reply, or it is damaged.") from None
