# These addresses are inside the container. compose.yml publishes them on loopback only.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
      http:
        endpoint: 0.0.0.0:4318

processors:
  batch:

exporters:
  # Keep its default naming: that is what gives the same names as scraping a process directly.
  prometheus:
    endpoint: 0.0.0.0:8889
  # Replace these two with your own stores. Until then, `docker compose logs collector` shows the events.
  debug/events:
    verbosity: detailed
  nop:

service:
  pipelines:
    metrics:
      receivers: [otlp]
      processors: [batch]
      exporters: [prometheus]
    logs:
      receivers: [otlp]
      processors: [batch]
      exporters: [debug/events]
    traces:
      receivers: [otlp]
      processors: [batch]
      exporters: [nop]
