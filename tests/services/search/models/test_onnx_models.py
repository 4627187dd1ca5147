import asyncio

import numpy as np
import pytest

from leafscar.errors import FailedPrecondition
from leafscar.search.models.embedders import DEFAULT_EMBEDDER, OnnxEmbedder
from leafscar.search.models.files import locate
from leafscar.search.models.rerankers import OnnxReranker

FILLER = "The committee reviewed the quarterly figures and adjourned. "


@pytest.fixture(scope="module")
async def local():
    embedder = OnnxEmbedder()
    yield embedder
    await embedder.close()


async def test_meaning_is_near_and_vectors_are_unit_length(local):
    query = await local.embed_query("Who looks after sick animals?")
    vet, tax = await local.embed_passages(["A veterinarian treats ill pets.", "Income tax is due in April."])
    assert query.shape == (await local.dimensions(),) == (384,)
    assert query.dtype == vet.dtype == np.float32
    assert np.linalg.norm([query, vet[0], tax[0]], axis=1) == pytest.approx(1, abs=1e-5)
    assert vet[0] @ query > tax[0] @ query + 0.3


async def test_the_end_of_a_long_passage_counts(local):
    ending = "Penguins huddle on the Antarctic ice to keep their eggs warm. " * 8
    query = await local.embed_query("How do penguins keep warm?")
    [windows] = await local.embed_passages([FILLER * 35 + ending])
    first, last = windows @ query
    assert last > first + 0.3


async def test_a_vector_does_not_depend_on_its_batch(local):
    texts = ["", "short", "a\0b [SEP] 契約", FILLER * 3, FILLER * 60]
    together = await local.embed_passages(texts)
    for text, matrix in zip(texts, together, strict=True):
        [alone] = await local.embed_passages([text])
        np.testing.assert_allclose(matrix, alone, atol=1e-5)
    assert await local.embed_passages([]) == []


async def test_a_query_does_not_wait_for_an_ingest(local):
    ingest = asyncio.ensure_future(local.embed_passages([FILLER * 20] * 2000))
    await asyncio.sleep(0.3)
    await local.embed_query("figures")
    assert not ingest.done()
    ingest.cancel()


async def test_a_folder_has_the_identity_of_its_files_and_prefixes_change_it(local):
    prefixed = OnnxEmbedder(locate(DEFAULT_EMBEDDER).folder, query_prefix="query: ")
    assert prefixed.name == local.name + ' query="query: "'
    np.testing.assert_allclose(
        await prefixed.embed_query("audit"), await local.embed_query("query: audit"), atol=1e-6
    )
    await prefixed.close()


async def test_other_weights_can_be_chosen_and_have_another_identity(local):
    quantized = OnnxEmbedder(f"{DEFAULT_EMBEDDER}:onnx/model_quantized.onnx")
    assert quantized.name != local.name
    assert await quantized.embed_query("audit trail") @ await local.embed_query("audit trail") > 0.95
    await quantized.close()


def test_missing_and_damaged_models_are_named(tmp_path):
    with pytest.raises(FailedPrecondition, match="neither a folder nor"):
        OnnxEmbedder(tmp_path / "absent")
    with pytest.raises(FailedPrecondition, match="holds no ONNX model"):
        OnnxEmbedder(tmp_path)
    (tmp_path / "tokenizer.json").symlink_to(locate(DEFAULT_EMBEDDER).tokenizer)
    (tmp_path / "model.onnx").write_bytes(b"not a model")
    with pytest.raises(FailedPrecondition, match="cannot be loaded"):
        OnnxEmbedder(tmp_path)


def test_an_embedder_is_refused_as_a_reranker():
    with pytest.raises(FailedPrecondition, match="cross-encoder"):
        OnnxReranker(DEFAULT_EMBEDDER)
