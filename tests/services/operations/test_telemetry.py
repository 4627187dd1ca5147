"""A real `leafscar serve`, exporting to a real OTLP endpoint."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2, metrics_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.sdk.trace import TracerProvider

from leafscar.client import AsyncClient
from leafscar.errors import RunFailed
from leafscar.operations import clients
from leafscar.operations.local.service import Service
from tests.servers.processes import fetch
from tests.support.cli import variables_of
from tests.support.completions import answer, calls, grep, prune, read, search
from tests.support.model_server import ModelServer
from tests.support.site import ADMIN_TOKEN, FIRM, Pause, Script, eventually

QUERY = "Who kept the quetzal?"
KEY = "the-models-secret-key"
SCRIPT = [
    calls(search("quetzal keeper"), grep("Zyxwvut"), ("Okafor", {}), thought="The quetzal is the lead."),
    calls(read("6"), prune("3_0", "5_0"), grep("(Zyxwvut")),
    answer("6_0", thought="Okafor kept it."),
]


class Collector:
    """Receives OTLP over gRPC."""

    def __init__(self):
        self.traces, self.metrics = [], []
        self._server = grpc.server(ThreadPoolExecutor(1))
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, self._server)
        metrics_service_pb2_grpc.add_MetricsServiceServicer_to_server(self, self._server)
        self.url = f"http://127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"

    def Export(self, request, _):
        if isinstance(request, trace_service_pb2.ExportTraceServiceRequest):
            self.traces.append(request)
            return trace_service_pb2.ExportTraceServiceResponse()
        self.metrics.append(request)
        return metrics_service_pb2.ExportMetricsServiceResponse()

    def spans(self, trace_id):
        scopes = [
            scope
            for request in self.traces
            for source in request.resource_spans
            for scope in source.scope_spans
        ]
        return [span for scope in scopes for span in scope.spans if span.trace_id.hex() == trace_id]


@pytest.fixture
def collector():
    collector = Collector()
    collector._server.start()
    yield collector
    collector._server.stop(None)


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


async def test_a_run_is_one_tree_in_the_callers_trace_and_no_signal_holds_text(site, collector, tmp_path):
    async with ModelServer(SCRIPT, api_key=KEY) as model:
        settings = site.settings(model_url=model.url, model_api_key=KEY, log_level="debug")
        service = Service(
            tmp_path / "service", variables_of(settings) | {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        )
        try:
            await asyncio.to_thread(service.start)
            async with AsyncClient(service.address, token=ADMIN_TOKEN) as client:
                await client.ingest("firm", [{"id": id_, "text": text} for id_, text in FIRM.items()])
                with TracerProvider().get_tracer("caller").start_as_current_span("ask") as ask:
                    run = await client.search("firm", QUERY)
                model.faults = [400]
                with pytest.raises(RunFailed):
                    await client.search("firm", QUERY)
            pruned = 'leafscar_chunks_pruned_total{policy="context-1"} 2.0'
            await eventually(lambda: pruned in fetch(service.metrics_url))
            scraped = fetch(service.metrics_url)
        finally:
            await asyncio.to_thread(service.stop)

    assert 'leafscar_tool_calls_total{policy="context-1",tool="unspecified"} 1.0' in scraped
    caller = ask.get_span_context()
    spans = collector.spans(f"{caller.trace_id:032x}")
    names = {span.span_id: span.name for span in spans} | {caller.span_id.to_bytes(8): "ask"}
    edges = {(names[span.parent_span_id].split()[0], span.name.split("@")[0]) for span in spans}
    assert edges >= {
        ("ask", "invoke_agent context-1"),
        ("invoke_agent", "text_completion chromadb/context-1"),
        ("invoke_agent", "execute_tool search_corpus"),
        ("invoke_agent", "execute_tool prune_chunks"),
        ("execute_tool", "embeddings all-MiniLM-L6-v2"),
        *(("execute_tool", f"retrieval {source}") for source in ("lexical", "dense", "grep", "read")),
    }
    [agent] = [span for span in spans if span.name.startswith("invoke_agent")]
    assert attributes(agent)["gen_ai.conversation.id"] == run.name
    assert [
        attributes(event)["leafscar.turn"] for event in agent.events if event.name == "leafscar.prune"
    ] == [2]
    providers = {span.name.split()[0]: attributes(span).get("gen_ai.provider.name") for span in spans}
    assert providers.items() >= {
        ("invoke_agent", "vllm"),
        ("text_completion", "vllm"),
        ("embeddings", "onnxruntime"),
    }
    tools = [attributes(span) for span in spans if span.name.startswith("execute_tool")]
    results = {
        tool["gen_ai.tool.name"]: json.loads(tool.get("gen_ai.tool.call.result", "null")) for tool in tools
    }
    assert (results["prune_chunks"]["pruned"], results["search_corpus"]["shown"][0]) == (
        ["3_0", "5_0"],
        "6_0",
    )
    assert (len(tools), [tool["error.type"] for tool in tools if "error.type" in tool]) == (
        6,
        ["invalid"] * 2,
    )
    assert (
        sum(attributes(span).get("gen_ai.usage.input_tokens", 0) for span in spans) == run.usage.input_tokens
    )

    logs = service.log.read_text()
    assert any(json.loads(line).get("trace_id") == f"{caller.trace_id:032x}" for line in logs.splitlines())
    assert collector.metrics
    everything = f"{collector.traces} {collector.metrics} {scraped} {logs}"
    assert not re.findall(f"(?i)quetzal|zyxwvut|okafor|canteen|{KEY}|{ADMIN_TOKEN}", everything)


async def test_a_handover_goes_on_in_the_same_trace_and_text_can_be_switched_on(site, collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.url)
    pause = Pause(answer())
    script = Script(calls(search("quetzal keeper")), pause)
    async with site.serve(script=script, capture_text=True) as first:
        await first.ingest(FIRM)
        stream = first.stream("Search", corpus="firm", query=QUERY, policy="script")
        started = (await anext(stream)).event
        await pause.run()
        await stream.aclose()
    pause.release.set()
    async with site.serve(script=script) as second:
        await second.finished(started.stream)
    spans = collector.spans(started.trace_id)
    before, after = [span for span in spans if span.name == "invoke_agent script"]
    assert [link.span_id for link in after.links] == [before.span_id]
    assert attributes(before)["leafscar.query"] == QUERY
    assert "leafscar.query" not in attributes(after)


async def test_a_policy_with_no_model_has_no_inference_span(site, collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.url)
    async with site.serve() as replica:
        await replica.ingest(FIRM)
        started, *_ = await replica.events((await replica.search(policy="builtin")).name)
    operations = {span.name.split()[0] for span in collector.spans(started.trace_id)}
    assert operations == {"invoke_agent", "decide", "execute_tool", "embeddings", "retrieval"}


@pytest.mark.parametrize(
    ("url", "provider"),
    [
        ("https://api.openai.com/v1", "openai"),
        ("https://acme.openai.azure.com", "azure.ai.openai"),
        ("https://api.anthropic.com/v1", "anthropic"),
        ("https://generativelanguage.googleapis.com/v1beta/openai", "gcp.gemini"),
    ],
)
def test_a_hosted_provider_has_the_name_that_the_conventions_give_it(site, url, provider):
    found = clients.providers(site.settings(chat_url=url, chat_model="a-model", embedder_url=url))
    assert found["chat"] == found["embeddings"] == provider


async def test_a_dead_collector_fails_no_search(site, nowhere, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", nowhere)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "1")
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "1")
    async with site.serve() as replica:
        await replica.ingest(FIRM)
        assert all([(await replica.search()).results for _ in range(3)])
