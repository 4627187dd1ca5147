import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafscar.errors import InvalidArgument
from leafscar.proof import ProofError
from leafscar.proof.notes import Checkpoint, Signer, open_note

VECTOR = Path(__file__).parents[3] / "shared" / "vectors" / "signed-note.json"
SIGNER = Signer("example.com/log", bytes(range(32)))
WITNESS = Signer("example.com/witness", bytes(32))
CHECKPOINT = Checkpoint("example.com/log", 42, bytes(range(32)))
NOTE = SIGNER.sign(CHECKPOINT.text())


@pytest.mark.skipif(not VECTOR.exists(), reason="the public test vectors are not in ../shared/vectors")
def test_the_example_of_the_specification():
    example = json.loads(VECTOR.read_text())
    assert open_note(example["note"], [example["verifier_key"]]) == "This is an example message.\n"


def test_a_checkpoint_survives_signing():
    assert Checkpoint.parse(open_note(NOTE, [WITNESS.verifier_key, SIGNER.verifier_key])) == CHECKPOINT


def test_a_cosignature_by_an_unknown_key_is_ignored():
    cosigned = NOTE + WITNESS.sign(CHECKPOINT.text()).rpartition("\n\n")[2]
    assert open_note(cosigned, [SIGNER.verifier_key]) == CHECKPOINT.text()


def test_another_key_of_the_same_name_is_not_trusted():
    with pytest.raises(ProofError, match="not signed by a key that you gave"):
        open_note(NOTE, [Signer(SIGNER.name, bytes(32)).verifier_key])


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.integers(0, len(NOTE) - 1), st.text(st.characters() | st.sampled_from("\n A=0"), max_size=2))
def test_any_edit_to_a_note_is_refused(at, replacement):
    edited = NOTE[:at] + replacement + NOTE[at + 1 :]
    if edited != NOTE:
        with pytest.raises(ProofError):
            open_note(edited, [SIGNER.verifier_key])


@pytest.mark.parametrize("key", ["", "x", SIGNER.verifier_key[:-1], "other" + SIGNER.verifier_key])
def test_a_malformed_key_is_the_callers_fault(key):
    with pytest.raises(InvalidArgument, match="verifier key"):
        open_note(NOTE, [key])


@pytest.mark.parametrize("size", ["042", "-1", "4.2", "٤٢", "", "9" * 5000])
def test_a_checkpoints_size_is_plain_decimal(size):
    with pytest.raises(ProofError):
        Checkpoint.parse(CHECKPOINT.text().replace("\n42\n", f"\n{size}\n"))
