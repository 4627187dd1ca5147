"""Real model servers and Prometheus, each for the length of a `with` block."""

import json
import os
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress

from tests.servers import install

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def fetch(url):
    with _DIRECT.open(url, timeout=10) as response:
        return response.read().decode()


@contextmanager
def serving(command, ready_url, log, **variables):
    with log.open("wb") as output:
        command = [str(part) for part in command]
        process = subprocess.Popen(
            command, env=os.environ | variables, stdout=output, stderr=output, start_new_session=True
        )
    try:
        _wait(process, ready_url, log)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _wait(process, url, log):
    deadline = time.monotonic() + 600
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            fetch(url)
            return
        time.sleep(0.2)
    raise RuntimeError(f"{process.args[0]} did not start:\n{log.read_text()[-4000:]}")


@contextmanager
def vllm(folder, api_key):
    """vLLM with a worker that replays `folder/turns.json` in place of a forward pass. Gives its URL."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [install.vllm() / "bin" / "vllm", "serve", install.weightless_model()]
    command += [
        "--served-model-name",
        "context-1",
        "--worker-cls",
        "scripted_worker.Worker",
        "--enforce-eager",
    ]
    command += ["--max-model-len", 32768, "--block-size", 16, "--enable-prompt-tokens-details"]
    command += ["--host", "127.0.0.1", "--port", port, "--api-key", api_key]
    variables = {
        "SCRIPTED_TURNS": str(folder / "turns.json"),
        "PYTHONPATH": str(install.HERE),
        "PYTHONDONTWRITEBYTECODE": "",
        "VLLM_TARGET_DEVICE": "cpu",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        # Without these three, vLLM tries outside addresses.
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "HF_HUB_OFFLINE": "1",
    }
    with serving(command, f"{url}/health", folder / "vllm.log", **variables):
        yield url


@contextmanager
def llama_cpp(folder):
    """llama.cpp with a real chat model, which it calls `smollm2`. Gives its URL."""
    url, model = f"http://127.0.0.1:{(port := free_port())}", install.chat_model()
    command = [install.tool("llama-server"), "--model", model / "model.gguf", "--alias", "smollm2"]
    command += ["--jinja", "--chat-template-file", model / "template.jinja", "--ctx-size", 8192]
    command += ["--parallel", 1, "--threads", 1, "--host", "127.0.0.1", "--port", port]
    with serving(command, f"{url}/health", folder / "llama.log"):
        yield url


@contextmanager
def prometheus(folder, targets):
    """Scrapes each `host:port` of `targets` twice a second. Gives its URL."""
    address = f"127.0.0.1:{free_port()}"
    job = {"job_name": "leafscar", "scrape_interval": "500ms", "static_configs": [{"targets": targets}]}
    (folder / "prometheus.yaml").write_text(json.dumps({"scrape_configs": [job]}))
    command = [install.tool("prometheus"), f"--config.file={folder / 'prometheus.yaml'}"]
    command += [f"--storage.tsdb.path={folder / 'data'}", f"--web.listen-address={address}"]
    with serving(command, f"http://{address}/-/ready", folder / "prometheus.log"):
        yield f"http://{address}"
