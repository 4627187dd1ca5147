"""Checks a file that has left the service, of whichever kind it is."""

from collections.abc import Sequence
from io import BufferedReader

from leafscar.record.bundle import Verified, verify_bundle
from leafscar.record.certificate import MARK, Certified, verify_certificates
from leafscar.record.package import VerifiedPackage, verify_package
from leafscar.record.stamps import Dating


def verify_file(
    file: BufferedReader, verifier_keys: Sequence[str], dating: Dating | None = None
) -> Verified | VerifiedPackage | list[Certified]:
    start = file.peek(64)[:64]
    if start.startswith(b"PK"):
        return verify_package(file, verifier_keys, dating)
    if MARK.encode() in start:
        return verify_certificates(file, verifier_keys, dating)
    return verify_bundle(file, verifier_keys, dating=dating)
