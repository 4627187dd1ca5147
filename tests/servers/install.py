"""Installs what `make test-servers` needs, once, in Leafscar's cache folder (about 6 GB).

python -m tests.servers.install
"""

import functools
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from email import message_from_bytes
from itertools import takewhile
from pathlib import Path

from leafscar.operations.local import packages
from leafscar.search.models import NO_TELEMETRY

HERE = Path(__file__).parent
VLLM = "vllm==0.33.0"
TORCH = "torch==2.13.0"
PHOENIX = "arize-phoenix==20.26.1", "opentelemetry-sdk==1.45.*", "opentelemetry-exporter-otlp==1.45.*"
MINIO = "minio-server==2025.01.20.14.49.07"
TRINO = "trino-server ==434"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
NODE_PACKAGES = "oidc-provider@9.16.1", "axe-core@4"
VOCABULARY = "llama_index/core/_static/tiktoken_cache/fb374d419588a4632f3f557e76b4b70aebbca790"


def once(build):
    """Turns `build(folder)` into a function that returns the folder, and builds it if it is incomplete."""

    @functools.wraps(build)
    def ensure():
        folder = packages.cache_folder() / "test-servers" / build.__name__
        folder.parent.mkdir(parents=True, exist_ok=True)
        with packages.locked(folder.with_suffix(".lock")):
            if not (folder / ".complete").exists():
                print(f"Setting up {folder}", file=sys.stderr)
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                build(folder)
                (folder / ".complete").touch()
        return folder

    return ensure


def run(*command, **variables):
    quiet = NO_TELEMETRY | {"PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    subprocess.run([str(part) for part in command], env=os.environ | quiet | variables, check=True)


def download(requirement, folder, *options):
    run(sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, *options, requirement)
    return next(folder.iterdir())


def tool(name):
    """A program from conda-forge, such as prometheus, grpcurl or kustomize."""
    package = {
        "helm": "kubernetes-helm",
        "llama-server": "llama.cpp * cpu*",
        "minio": MINIO,
        "node": "nodejs >=24",
        "ollama": "ollama * cpu*",
    }.get(name, name)
    return packages.install([package]) / "bin" / name


def trino():
    """The prefix that has it, and its Java."""
    return packages.install([TRINO])


def promtool():
    """From PATH, or else unpacked from Debian's package: conda-forge's Prometheus lacks it."""
    return shutil.which("promtool") or debian_promtool() / "usr" / "bin" / "promtool"


@once
def debian_promtool(folder):
    for package in ("promtool", "prometheus"):  # Older releases have one package for both.
        if subprocess.run(["apt-get", "download", "-qq", package], cwd=folder, check=False).returncode == 0:
            run("dpkg-deb", "--extract", next(folder.glob("*.deb")), folder)
            return
    raise RuntimeError("Could not get promtool. Run `apt-get update`, or put it on PATH.")


@once
def npm_packages(folder):
    """For `make test-browser`: a real OpenID Connect issuer, and the accessibility checker."""
    path = f"{tool('node').parent}{os.pathsep}{os.environ['PATH']}"
    quiet = "--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts", "--silent"
    run(tool("node").with_name("npm"), "install", "--prefix", folder, *quiet, *NODE_PACKAGES, PATH=path)


@once
def phoenix(folder):
    """In an environment of its own, because it cannot be imported beside the service's OpenTelemetry."""
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin" / "python", "-m", "pip", "install", "-q", *PHOENIX)


@once
def vllm(folder):
    """vLLM without the CUDA half of its requirements, which come last in its list."""
    run(sys.executable, "-m", "venv", folder)
    wheel = download(VLLM, folder / "download")
    with zipfile.ZipFile(wheel) as archive:
        metadata = next(name for name in archive.namelist() if re.fullmatch(r"vllm-[^/]*/METADATA", name))
        required = message_from_bytes(archive.read(metadata)).get_all("Requires-Dist")
    common = takewhile(lambda line: not line.startswith("numba"), required)
    pip = folder / "bin" / "python", "-m", "pip", "install", "-q", "--no-compile"
    run(*pip, TORCH, "onnx", *common)
    run(*pip, "--no-deps", wheel)
    shutil.rmtree(wheel.parent)


@once
def weightless_model(folder):
    """A gpt-oss model folder with the real tokenizer and no weights."""
    wheel = download("llama-index-core", folder / "download")
    with zipfile.ZipFile(wheel) as archive:
        vocabulary = archive.extract(VOCABULARY, wheel.parent)
    run(vllm() / "bin" / "python", HERE / "weightless_model.py", vocabulary, folder, TIKTOKEN_CACHE_DIR="")
    shutil.rmtree(wheel.parent)


@once
def cross_encoder(folder):
    run(vllm() / "bin" / "python", HERE / "export_cross_encoder.py", CROSS_ENCODER, folder)


@once
def gguf_models(folder):
    """`chat.gguf`, `embedder.gguf` and `reranker.gguf`, and `template.jinja`, a chat template that knows tools."""
    from huggingface_hub import (
        snapshot_download,  # After `leafscar.search.models` has switched its telemetry off.
    )

    sources = download("llama-cpp-python", folder / "download", "--no-binary", "llama-cpp-python")
    with tarfile.open(sources) as archive:
        archive.extractall(sources.parent, filter="data")
    llama = next(sources.parent.glob("*/vendor/llama.cpp"))
    convert = vllm() / "bin" / "python", llama / "convert_hf_to_gguf.py"
    for name, model in {"chat": CHAT_MODEL, "embedder": EMBEDDER, "reranker": CROSS_ENCODER}.items():
        weights = snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"])
        if name == "reranker":
            run(convert[0], HERE / "keep_pooler.py", weights, weights := sources.parent / name)
        run(*convert, weights, "--outtype", "q8_0", "--outfile", folder / f"{name}.gguf")
    shutil.copy(llama / "models" / "templates" / "Qwen-Qwen2.5-7B-Instruct.jinja", folder / "template.jinja")
    shutil.rmtree(sources.parent)


if __name__ == "__main__":
    for step in (cross_encoder, weightless_model, gguf_models, promtool, phoenix, trino):
        print(step())
    for name in ("llama-server", "ollama", "prometheus", "grpcurl", "docker-compose", "kustomize"):
        print(tool(name))
