"""A run's spans, as a real Phoenix understands them. The model is scripted."""

import json

import pytest

from tests.servers import processes
from tests.support.completions import answer, calls, prune, search
from tests.support.model_server import ModelServer
from tests.support.site import FIRM, eventually

pytestmark = pytest.mark.servers

SCRIPT = [
    calls(search("vessel lease cap")),
    calls(prune("3_0", "4_0"), ("no_such_tool", {})),
    calls(search("cap on a single vessel lease")),
    answer("2_0"),
]


async def test_phoenix_shows_a_run_with_its_prunes(site, monkeypatch, tmp_path):
    def received():
        listing = json.loads(processes.fetch(f"{url}/v1/projects/default/spans?limit=1000"))["data"]
        spans = sorted(listing, key=lambda span: span["start_time"])
        return spans if any(span["span_kind"] == "AGENT" for span in spans) else None

    with processes.phoenix(tmp_path) as url:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{url}/v1/traces")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
        async with ModelServer(SCRIPT) as model, site.serve(model_url=model.url) as replica:
            await replica.ingest(FIRM)
            run = await replica.search("What caps a vessel lease?", policy="context-1")
            started, *_ = await replica.events(run.name)
        await eventually(received)
        agent, *others = received()

    assert (agent["context"]["trace_id"], agent["status_code"]) == (started.trace_id, "OK")
    assert (agent["attributes"]["gen_ai.conversation.id"], agent["attributes"]["leafscar.pruned_chunks"]) == (
        run.name,
        2,
    )
    steps = [span for span in others if span["parent_id"] == agent["context"]["span_id"]]
    assert [span["span_kind"] for span in steps] == [
        "LLM",
        "TOOL",
        "LLM",
        "TOOL",
        "TOOL",
        "LLM",
        "TOOL",
        "LLM",
    ]
    assert {span["span_kind"] for span in others if span not in steps} == {"RETRIEVER", "EMBEDDING"}
    assert [span["name"] for span in steps if span["status_code"] == "ERROR"] == ["execute_tool unknown"]

    # Phoenix derives `llm.*`, `tool.*` and `output.*` from our attributes, and draws its pages from them.
    turns = [span["attributes"] for span in steps if span["span_kind"] == "LLM"]
    assert [(turn["llm.system"], turn["leafscar.live_chunks"]) for turn in turns] == [
        ("vllm", live) for live in (0, 6, 4, 4)
    ]
    assert sum(turn["llm.token_count.prompt"] for turn in turns) == run.usage.input_tokens
    _, pruning, again = [
        json.loads(span["attributes"]["output.value"])
        for span in steps
        if "tool.name" in span["attributes"] and span["status_code"] != "ERROR"
    ]
    assert pruning["pruned"] == ["3_0", "4_0"] and pruning["tokens_freed"] > 0
    assert again["pruned_would_rank"].keys() == {"3_0", "4_0"}
    assert "vessel" not in json.dumps([agent, *others]).lower()
