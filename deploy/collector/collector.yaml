# An OpenTelemetry Collector for Leafscar's traces. Prometheus scrapes the metrics directly.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
      http:
        endpoint: 0.0.0.0:4318

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 400
  # Only a replica with LEAFSCAR_CAPTURE_TEXT sends these. Erasure cannot reach a trace store.
  attributes/no-text:
    actions:
      - {key: leafscar.query, action: delete}
      - {key: gen_ai.tool.call.arguments, action: delete}
  batch: {}

exporters:
  # Replace this with the exporter for your trace store.
  debug: {}

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, attributes/no-text, batch]
      exporters: [debug]
