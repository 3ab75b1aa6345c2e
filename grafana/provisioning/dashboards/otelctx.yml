apiVersion: 1

providers:
  - name: otelctx
    folder: otelctx
    type: file
    options:
      path: /etc/otelctx/dashboards
