"""Real model servers, Prometheus and Phoenix, each for the length of a `with` block."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress

from tests.servers import install

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_SHOWN = (
    'Q: next\nA: <tool_call>\n{"name": "search_corpus", "arguments": {"query": "lease"}}\n</tool_call>\n' * 4
)
_OLLAMA_TEMPLATE = (
    "{{ if .Tools }}<|im_start|>system\nYou have tools.<|im_end|>\n{{ end }}"
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}{{ if .ToolCalls }}{{ range .ToolCalls }}<tool_call>\n"
    '{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}\n</tool_call>{{ end }}{{ end }}'
    "<|im_end|>\n{{ end }}<|im_start|>assistant\n" + _SHOWN + "Q: next\nA:"
)
"""A model of this size calls a tool only if it has just been shown how."""


def free_port(in_a_row=1):
    """Below the range from which the kernel gives ports to outgoing connections, so that none of those takes it."""
    while True:
        first = random.SystemRandom().randrange(20_000, 32_000)
        with suppress(OSError), ExitStack() as probes:
            for port in range(first, first + in_a_row):
                probes.enter_context(socket.create_server(("127.0.0.1", port)))
            return first


def fetch(url):
    with _DIRECT.open(url, timeout=10) as response:
        return response.read().decode()


@contextmanager
def serving(command, ready_url, log, pass_fds=(), **variables):
    with log.open("wb") as output:
        command = [str(part) for part in command]
        process = subprocess.Popen(
            command,
            env=os.environ | variables,
            stdout=output,
            stderr=output,
            start_new_session=True,
            pass_fds=pass_fds,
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
def llama_cpp(folder, role="chat"):
    """llama.cpp with a real chat model, embedder or reranker, which it calls by that role. Gives its URL."""
    url, models = f"http://127.0.0.1:{(port := free_port())}", install.gguf_models()
    command = [install.tool("llama-server"), "--model", models / f"{role}.gguf", "--alias", role]
    command += {
        "chat": ["--jinja", "--chat-template-file", models / "template.jinja", "--ctx-size", 8192],
        "embedder": ["--embeddings", "--ctx-size", 512],
        "reranker": ["--reranking", "--ctx-size", 512],
    }[role]
    command += ["--parallel", 1, "--threads", 1, "--host", "127.0.0.1", "--port", port]
    with serving(command, f"{url}/health", folder / f"llama-{role}.log"):
        yield url


@contextmanager
def ollama(folder, window):
    """Ollama with the same chat model and embedder, under the same names. Gives its URL."""
    address, models = f"127.0.0.1:{free_port()}", install.gguf_models()
    variables = {
        "HOME": str(folder),
        "OLLAMA_HOST": address,
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_CONTEXT_LENGTH": str(window),
    }
    with serving(
        [install.tool("ollama"), "serve"], f"http://{address}/api/version", folder / "ollama.log", **variables
    ):
        for name, more in {"chat": f'TEMPLATE """{_OLLAMA_TEMPLATE}"""', "embedder": ""}.items():
            (folder / "Modelfile").write_text(f"FROM {models / name}.gguf\n{more}")
            install.run(install.tool("ollama"), "create", name, "--file", folder / "Modelfile", **variables)
        yield f"http://{address}"


@contextmanager
def phoenix(folder):
    """Gives the URL of its pages, its API and OTLP over HTTP. Its gRPC port would listen on every interface."""
    with socket.create_server(("127.0.0.1", 0)) as listening:
        url, descriptor = f"http://127.0.0.1:{listening.getsockname()[1]}", listening.fileno()
        command = ["unshare", "--map-root-user", "--net", sys.executable, install.HERE / "isolated.py"]
        command += [descriptor, 6006, install.phoenix() / "bin" / "phoenix", "serve"]
        variables = {
            "PHOENIX_HOST": "127.0.0.1",
            "PHOENIX_PORT": "6006",
            "PHOENIX_WORKING_DIR": str(folder),
            "PHOENIX_TELEMETRY_ENABLED": "false",
            "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
            "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
            "PHOENIX_ENABLE_MCP_SERVER": "false",
        }
        with serving(command, f"{url}/healthz", folder / "phoenix.log", [descriptor], **variables):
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


@contextmanager
def trino(folder, s3_url, key, secret):
    """One node, with a catalog `hive` that reads this S3 server. Gives a function that returns a query's rows."""
    url, prefix = f"http://127.0.0.1:{(port := free_port())}", install.trino()
    for each in ("plugin", "etc/catalog"):
        (folder / each).mkdir(parents=True)
    (folder / "plugin/hive").symlink_to(prefix / "opt/trino-server/plugin/hive")
    node = {
        "coordinator": "true",
        "http-server.http.port": port,
        "discovery.uri": url,
        "node.environment": "test",
    }
    node |= {
        "node.bind-ip": "127.0.0.1",
        "node.internal-address": "127.0.0.1",
        "http-server.log.enabled": "false",
    }
    node |= {"plugin.dir": folder / "plugin", "catalog.config-dir": folder / "etc/catalog"}
    hive = {"connector.name": "hive", "hive.security": "allow-all", "hive.metastore": "file"}
    hive |= {"hive.metastore.catalog.dir": f"file://{folder}/metastore", "hive.s3.endpoint": s3_url}
    hive |= {"hive.s3.path-style-access": "true", "hive.s3.region": "us-east-1"}
    hive |= {"hive.s3.aws-access-key": key, "hive.s3.aws-secret-key": secret}
    for name, properties in {"config": node, "catalog/hive": hive}.items():
        (folder / f"etc/{name}.properties").write_text("".join(f"{k}={v}\n" for k, v in properties.items()))
    command = [prefix / "bin/java", "-Xmx1g", "-XX:TieredStopAtLevel=1", "-Djdk.attach.allowAttachSelf=true"]
    command += [f"-Dconfig={folder}/etc/config.properties", "-cp", f"{prefix}/opt/trino-server/lib/*"]

    def query(sql):
        headers = {"X-Trino-User": "auditor", "X-Trino-Catalog": "hive", "X-Trino-Schema": "archive"}
        page, rows = (
            json.loads(fetch(urllib.request.Request(f"{url}/v1/statement", sql.encode(), headers))),
            [],
        )
        while "nextUri" in page:
            page = json.loads(fetch(page["nextUri"]))
            rows += map(tuple, page.get("data", ()))
        if page.get("error", {}).get("errorName") == "NO_NODES_AVAILABLE" and time.monotonic() < deadline:
            time.sleep(1)  # For some seconds after its start, the node has not announced its catalog.
            return query(sql)
        assert "error" not in page, page["error"]["message"]
        return rows

    log = folder / "trino.log"
    with serving(
        [*command, "io.trino.server.TrinoServer"], f"{url}/v1/info", log, AWS_EC2_METADATA_DISABLED="true"
    ):
        deadline = time.monotonic() + 600
        while json.loads(fetch(f"{url}/v1/info"))["starting"] and time.monotonic() < deadline:
            time.sleep(0.5)
        yield query
