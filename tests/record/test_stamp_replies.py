"""Replies as public time-stamping authorities write them."""

from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from itertools import permutations
from pathlib import Path

import certifi
import pytest
from cryptography import x509
from cryptography.hazmat import asn1
from cryptography.hazmat.primitives.serialization import Encoding
from hypothesis import given, settings
from hypothesis import strategies as st
from rfc3161_client import VerifierBuilder, decode_timestamp_response

from leafscar.proof import ProofError
from leafscar.proof.stamp_replies import _Reply, canonical
from leafscar.proof.stamps import check_stamp, roots_in
from tests.support.custodians import Authority

DIGICERT = Path(__file__).parents[3] / "shared" / "vectors" / "digicert.tsr"
MESSAGE = b"a checkpoint"
ATTRIBUTE_CERTIFICATE = b"\xa1\x02\x30\x00"


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("stamps") / "authority")


def reply_of(authority, digest="sha512"):
    (authority.folder / "message").write_bytes(MESSAGE)
    authority.openssl(f"ts -query -data message -{digest} -cert -out query.tsq")
    return authority.openssl("ts -reply -config tsa.cnf -queryfile query.tsq")


def roots_of(authority):
    return roots_in(authority.root.read_bytes(), "the root")


def der_of(path):
    return x509.load_pem_x509_certificate(path.read_bytes()).public_bytes(Encoding.DER)


def rewritten(reply, certificates, status=0):
    parsed = asn1.decode_der(_Reply, reply)
    parsed.status.status = status
    parsed.token.signed.certificates = [asn1.decode_der(asn1.TLV, der) for der in certificates]
    return asn1.encode_der(parsed)


@pytest.mark.skipif(not DIGICERT.exists(), reason="the public test vectors are not in ../shared/vectors")
@pytest.mark.filterwarnings("ignore:Parsed a serial number")
def test_digicerts_stamp_verifies_under_its_public_root(authority):
    """The vector comes without its message, so it is checked against its own imprint."""
    reply, public = DIGICERT.read_bytes(), roots_in(Path(certifi.where()).read_bytes(), "certifi")
    response = decode_timestamp_response(canonical(reply))
    assert VerifierBuilder(roots=public).build().verify(response, response.tst_info.message_imprint.message)
    assert response.tst_info.gen_time.date().replace(day=1) == date(2025, 3, 1)
    with pytest.raises(ProofError, match="Mismatch between messages"):  # The last check that is made.
        check_stamp(reply, MESSAGE, public)
    with pytest.raises(ProofError, match="verifying certificates"):
        check_stamp(reply, MESSAGE, roots_of(authority))


def test_a_stamp_verifies_however_its_certificates_are_listed(authority, tmp_path):
    reply, stranger = reply_of(authority), Authority(tmp_path / "stranger")
    signer, root = der_of(authority.folder / "tsa.crt"), der_of(authority.root)
    with pytest.raises(ValueError, match="InvalidSetOrdering"):  # As it does for DigiCert's.
        decode_timestamp_response(rewritten(reply, sorted([signer, root], reverse=True)))
    for certificates in permutations([signer, signer, root, ATTRIBUTE_CERTIFICATE]):
        for status in (0, 1):
            stamped = check_stamp(rewritten(reply, certificates, status), MESSAGE, roots_of(authority))
            assert abs(stamped - datetime.now(UTC)) < timedelta(hours=1)
    for message, roots in [(b"another", roots_of(authority)), (MESSAGE, roots_of(stranger))]:
        with pytest.raises(ProofError, match="does not verify"):
            check_stamp(rewritten(reply, [signer, root]), message, roots)


def test_a_rejection_gives_the_authoritys_reason(authority):
    with pytest.raises(ProofError, match=r"granted no time stamp \(badAlg, 'Message digest algorithm is not"):
        check_stamp(reply_of(authority, "sha384"), MESSAGE, roots_of(authority))


def test_no_splice_of_a_reply_crashes_the_check_or_changes_its_time(authority):
    reply, roots = reply_of(authority), roots_of(authority)
    true = check_stamp(reply, MESSAGE, roots)

    @settings(derandomize=True, deadline=None, max_examples=300)
    @given(st.integers(0, len(reply)), st.integers(0, 2), st.binary(max_size=2))
    def check(at, removed, added):
        with suppress(ProofError):
            assert check_stamp(reply[:at] + added + reply[at + removed :], MESSAGE, roots) == true

    check()
