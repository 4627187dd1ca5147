"""Sends telemetry out: to a Prometheus endpoint, and by OTLP where the `OTEL_*` variables ask for it."""

import os
import threading
import uuid
from importlib import import_module
from importlib.metadata import version
from typing import Any
from wsgiref.simple_server import WSGIServer

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server

from leafscar.errors import FailedPrecondition

_OTLP = {
    "TRACES": ("trace_exporter", "OTLPSpanExporter"),
    "METRICS": ("metric_exporter", "OTLPMetricExporter"),
}
_FLUSH_SECONDS = 2.0


class Exporters:
    """Exporting happens on threads behind bounded queues: a dead collector loses spans and delays nothing."""

    def __init__(self, metrics_listen: str | None) -> None:
        identity = {"name": "leafscar", "version": version("leafscar"), "instance.id": str(uuid.uuid4())}
        resource = Resource.create({f"service.{key}": value for key, value in identity.items()})
        resource = resource.merge(OTELResourceDetector().detect())  # The operator's values win.
        registry = CollectorRegistry()
        self.traces = _tracer_provider(resource)
        readers = _metric_readers(registry if metrics_listen else None)
        self.metrics = MeterProvider(readers, resource, AlwaysOffExemplarFilter(), shutdown_on_exit=False)
        self.metrics_are_read = bool(readers)
        self._server = _serve_metrics(metrics_listen, registry) if metrics_listen else None

    def close(self) -> None:
        """Flushes what is queued, but does not wait long for a collector that is down."""
        threads = [
            threading.Thread(target=each.shutdown, daemon=True) for each in (self.traces, self.metrics)
        ]
        for thread in threads:
            thread.start()
        if self._server:
            self._server.shutdown()
            self._server.server_close()
        for thread in threads:
            thread.join(_FLUSH_SECONDS)


def _tracer_provider(resource: Resource) -> TracerProvider:
    if (exporter := _otlp_exporter("TRACES")) is None:
        # Unsampled spans cost little, and still give the record and the logs their trace ids.
        return TracerProvider(sampling.ALWAYS_OFF, resource, shutdown_on_exit=False)
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider


def _metric_readers(registry: CollectorRegistry | None) -> list[MetricReader]:
    readers: list[MetricReader] = []
    if registry:
        readers.append(PrometheusMetricReader(scope_info_enabled=False, registry=registry))
    if exporter := _otlp_exporter("METRICS"):
        readers.append(PeriodicExportingMetricReader(exporter))
    return readers


def _otlp_exporter(signal: str) -> Any:
    """The exporter for `TRACES` or `METRICS`, if one is asked for. It reads the other variables itself."""

    def setting(name: str) -> str | None:
        return os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_{name}") or os.environ.get(
            f"OTEL_EXPORTER_OTLP_{name}"
        )

    chosen = os.environ.get(f"OTEL_{signal}_EXPORTER") or ("otlp" if setting("ENDPOINT") else "none")
    if "otlp" not in chosen.split(","):
        return None
    protocol = setting("PROTOCOL") or "grpc"
    if protocol not in ("grpc", "http/protobuf"):
        raise FailedPrecondition(
            f"The OTLP protocol {protocol!r} is not supported. Use grpc or http/protobuf."
        )
    module, name = _OTLP[signal]
    return getattr(
        import_module(f"opentelemetry.exporter.otlp.proto.{protocol.partition('/')[0]}.{module}"), name
    )()


def _serve_metrics(listen: str, registry: CollectorRegistry) -> WSGIServer:
    host, _, port = listen.rpartition(":")
    try:
        server, _ = start_http_server(int(port), host.strip("[]"), registry)
        ProcessCollector(registry=registry)
    except (OSError, OverflowError, ValueError) as error:
        raise FailedPrecondition(
            f"Cannot serve metrics at {listen}: {error}. Set LEAFSCAR_METRICS_LISTEN to a free HOST:PORT."
        ) from error
    return server
