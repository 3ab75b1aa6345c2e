# A Collector between hosts and `otelctx serve`. Hosts set OTELCTX_SERVER=http://this-collector:4318.
# It needs the contrib distribution, 0.144 or later, and OTELCTX_SERVER and OTELCTX_TOKEN in its own environment.
# Its queue needs a folder that its user owns. The official image has none, so mount one: compose.yml shows how.
extensions:
  bearertokenauth:
    token: ${env:OTELCTX_TOKEN}
  file_storage:
    directory: /var/lib/otelcol/otelctx
    create_directory: true

receivers:
  otlp:
    protocols:
      http:
        endpoint: 0.0.0.0:4318
        auth:
          authenticator: bearertokenauth

# There is no batch processor: hosts batch already, and the server limits a request's size.
exporters:
  otlp_http/otelctx:
    endpoint: ${env:OTELCTX_SERVER}
    headers:
      Authorization: Bearer ${env:OTELCTX_TOKEN}
    retry_on_failure:
      max_interval: 5s  # a call that is much later than its neighbours is counted, but not judged
      max_elapsed_time: 0s
    sending_queue:
      storage: file_storage
      queue_size: 100000

service:
  extensions: [bearertokenauth, file_storage]
  pipelines:
    logs:
      receivers: [otlp]
      exporters: [otlp_http/otelctx]
