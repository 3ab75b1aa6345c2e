route:
  receiver: team
  group_by: [alertname, job, otelctx_agent]
  group_wait: 30s
  routes:
    # Thrash burns money by the minute.
    - matchers: [alertname = OtelctxCompactionThrash]
      group_wait: 0s

# With nothing under its name, alerts show at http://localhost:9093 and go no further.
receivers:
  - name: team
    # webhook_configs:
    #   - url: https://example.com/alerts
