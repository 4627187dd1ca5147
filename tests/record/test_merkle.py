import base64
import json
from pathlib import Path

import pytest

from leafscar.proof import ProofError, merkle

VECTORS = Path(__file__).parents[3] / "shared" / "vectors"
LEAVES = [merkle.leaf_hash(bytes([n])) for n in range(35)]


def vectors(name):
    if not VECTORS.is_dir():
        pytest.skip("the public test vectors are not in ../shared/vectors")
    return [json.loads(line) for line in (VECTORS / name).read_text().splitlines()]


def decoded(text):
    return base64.b64decode(text or "")


def rejected(verify, *arguments):
    try:
        verify(*arguments)
    except ProofError:
        return True
    return False


def root_by_definition(leaves):
    if len(leaves) == 1:
        return leaves[0]
    half = max(2**n for n in range(8) if 2**n < len(leaves))
    return merkle.node_hash(root_by_definition(leaves[:half]), root_by_definition(leaves[half:]))


@pytest.fixture(scope="module")
def nodes():
    frontier = merkle.Frontier()
    return {(level, index): digest for leaf in LEAVES for level, index, digest in frontier.append(leaf)}


def hashes(nodes, ranges):
    return [merkle.combine([nodes[peak] for peak in merkle.peaks(*each)]) for each in ranges]


def test_public_inclusion_vectors():
    cases = vectors("merkle-inclusion.jsonl")
    assert len(cases) == 98
    for case in cases:
        proof = [decoded(each) for each in case["proof"] or []]
        arguments = case["leafIdx"], case["treeSize"], decoded(case["leafHash"]), proof, decoded(case["root"])
        assert rejected(merkle.verify_inclusion, *arguments) == case["wantErr"], case


def test_public_consistency_vectors():
    cases = vectors("merkle-consistency.jsonl")
    assert len(cases) == 98
    for case in cases:
        proof = [decoded(each) for each in case["proof"] or []]
        arguments = case["size1"], case["size2"], proof, decoded(case["root1"]), decoded(case["root2"])
        assert rejected(merkle.verify_consistency, *arguments) == case["wantErr"], case


def test_a_frontier_resumes_from_stored_peaks(nodes):
    assert merkle.Frontier().root() == merkle.EMPTY_ROOT
    for size, leaf in enumerate(LEAVES):
        frontier = merkle.Frontier(size, [nodes[peak] for peak in merkle.peaks(0, size)])
        frontier.append(leaf)
        assert frontier.root() == root_by_definition(LEAVES[: size + 1])


def test_a_frontier_refuses_missing_peaks():
    with pytest.raises(ProofError, match="2 peaks"):
        merkle.Frontier(3, LEAVES[:1])


def test_every_proof_from_stored_nodes_verifies_and_no_other(nodes):
    roots = {size: root_by_definition(LEAVES[:size]) for size in range(1, len(LEAVES) + 1)}
    wrong = merkle.leaf_hash(b"wrong")
    for size, root in roots.items():
        for index in range(size):
            proof = hashes(nodes, merkle.inclusion_ranges(index, size))
            assert not rejected(merkle.verify_inclusion, index, size, LEAVES[index], proof, root)
            assert rejected(merkle.verify_inclusion, index, size, wrong, proof, root)
            old = index + 1
            proof = hashes(nodes, merkle.consistency_ranges(old, size))
            assert not rejected(merkle.verify_consistency, old, size, proof, roots[old], root)
            assert rejected(merkle.verify_consistency, old, size, proof, wrong, root)
            assert rejected(merkle.verify_consistency, old, size, proof, roots[old], wrong)
