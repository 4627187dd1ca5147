"""Where a local model's files are: in a folder, in the hub's cache, or on the hub."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from leafscar.errors import FailedPrecondition, Unavailable

_WEIGHTS = "onnx/model.onnx"
_TOKENIZER = "tokenizer.json"
_SETTINGS = ("config.json", "sentence_bert_config.json", "1_Pooling/config.json")


class ModelFiles(NamedTuple):
    folder: Path
    weights: Path
    tokenizer: Path


def locate(name_or_folder: str | Path) -> ModelFiles:
    """The files of a folder, or of a Hugging Face model, which is downloaded only if it is not cached.

    `NAME:onnx/model_quantized.onnx` picks other weights than the usual ones.
    """
    name, chosen = str(name_or_folder), ""
    if name.endswith(".onnx") and ":" in name:
        name, _, chosen = name.rpartition(":")
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _fetch(name, chosen or _WEIGHTS)
    places = [chosen] if chosen else ["model.onnx", _WEIGHTS]
    weights = next((folder / place for place in places if (folder / place).is_file()), None)
    if weights is None or not (folder / _TOKENIZER).is_file():
        raise FailedPrecondition(
            f"{folder} holds no ONNX model. It needs {_TOKENIZER}, and {' or '.join(places)}."
        )
    return ModelFiles(folder, weights, folder / _TOKENIZER)


def _fetch(name: str, weights: str) -> Path:
    # The hub's client is slow to import, and a folder does not need it.
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        cached = [try_to_load_from_cache(name, filename) for filename in (_TOKENIZER, weights)]
        if all(isinstance(path, str) for path in cached):
            return Path(str(cached[0])).parent
        tokenizer = hf_hub_download(name, _TOKENIZER)
        for filename in _SETTINGS:
            with suppress(errors.EntryNotFoundError):
                hf_hub_download(name, filename)
        hf_hub_download(name, weights)  # Last, so that cached weights mean a finished download.
    except (
        errors.HFValidationError,
        errors.RepositoryNotFoundError,
        errors.RemoteEntryNotFoundError,
    ) as error:
        raise FailedPrecondition(
            f"{name} is neither a folder nor a Hugging Face model with {_TOKENIZER} and {weights}. "
            "Check the name, or export the model to ONNX and give its folder."
        ) from error
    except OSError as error:
        raise Unavailable(
            f"The model {name} could not be downloaded ({type(error).__name__}). "
            f"Check its name and the network, or give a folder that holds {_TOKENIZER} and model.onnx."
        ) from error
    return Path(tokenizer).parent
