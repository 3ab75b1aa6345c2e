# Generated from grafana/generator/rules.py by `python -m grafana.generator`.
groups:
- name: otelctx
  rules:
  - record: agent_model:otelctx_prompt_tokens:increase15m
    expr: sum by (job, otelctx_agent, gen_ai_request_model) ((last_over_time(otelctx_tokens_total{otelctx_kind=~"cache_read|cache_write|uncached"}[15m])
      unless last_over_time(otelctx_tokens_total{otelctx_kind=~"cache_read|cache_write|uncached"}[1h] offset 15m) unless
      resets(otelctx_tokens_total{otelctx_kind=~"cache_read|cache_write|uncached"}[15m]) > 0 unless on (job, instance)
      (last_over_time(otelctx_start_time_seconds[15m]) < time() - 900 - 600 unless last_over_time(otelctx_start_time_seconds[1h]
      offset 15m))) or increase(otelctx_tokens_total{otelctx_kind=~"cache_read|cache_write|uncached"}[15m]))
  - record: agent_model:otelctx_read_tokens:increase15m
    expr: sum by (job, otelctx_agent, gen_ai_request_model) ((last_over_time(otelctx_tokens_total{otelctx_kind="cache_read"}[15m])
      unless last_over_time(otelctx_tokens_total{otelctx_kind="cache_read"}[1h] offset 15m) unless resets(otelctx_tokens_total{otelctx_kind="cache_read"}[15m])
      > 0 unless on (job, instance) (last_over_time(otelctx_start_time_seconds[15m]) < time() - 900 - 600 unless last_over_time(otelctx_start_time_seconds[1h]
      offset 15m))) or increase(otelctx_tokens_total{otelctx_kind="cache_read"}[15m])) or 0 * agent_model:otelctx_prompt_tokens:increase15m
  - record: agent_model:otelctx_reusable_tokens:increase15m
    expr: sum by (job, otelctx_agent, gen_ai_request_model) ((last_over_time(otelctx_reusable_tokens_total[15m]) unless
      last_over_time(otelctx_reusable_tokens_total[1h] offset 15m) unless resets(otelctx_reusable_tokens_total[15m]) >
      0 unless on (job, instance) (last_over_time(otelctx_start_time_seconds[15m]) < time() - 900 - 600 unless last_over_time(otelctx_start_time_seconds[1h]
      offset 15m))) or increase(otelctx_reusable_tokens_total[15m]))
  - record: agent_model:otelctx_hit_rate:15m
    expr: agent_model:otelctx_read_tokens:increase15m / (agent_model:otelctx_prompt_tokens:increase15m > 100000)
  - record: agent_model:otelctx_hit_rate:6h
    expr: sum_over_time(agent_model:otelctx_read_tokens:increase15m[6h]) / (sum_over_time(agent_model:otelctx_prompt_tokens:increase15m[6h])
      > 0)
  - alert: OtelctxCompactionThrash
    expr: sum by (job, otelctx_agent, otelctx_reason) (otelctx_alerts_open{otelctx_kind="compaction_thrash"}) > 0 or sum
      by (job, otelctx_agent, otelctx_reason) ((last_over_time(otelctx_alerts_total{otelctx_kind="compaction_thrash"}[10m])
      unless last_over_time(otelctx_alerts_total{otelctx_kind="compaction_thrash"}[1h] offset 10m) unless resets(otelctx_alerts_total{otelctx_kind="compaction_thrash"}[10m])
      > 0 unless on (job, instance) (last_over_time(otelctx_start_time_seconds[10m]) < time() - 600 - 600 unless last_over_time(otelctx_start_time_seconds[1h]
      offset 10m))) or increase(otelctx_alerts_total{otelctx_kind="compaction_thrash"}[10m])) > 0
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: An agent's context compaction is going round in circles.
      description: Agent {{ $labels.otelctx_agent }} of {{ $labels.job }} is thrashing ({{ $labels.otelctx_reason }}).
      runbook: grafana/runbooks.md#otelctxcompactionthrash
  - alert: OtelctxWasteRate
    expr: 4 * sum by (job, otelctx_agent, otelctx_cause) ((last_over_time(otelctx_lost_usd_total{otelctx_expected="false"}[15m])
      unless last_over_time(otelctx_lost_usd_total{otelctx_expected="false"}[1h] offset 15m) unless resets(otelctx_lost_usd_total{otelctx_expected="false"}[15m])
      > 0 unless on (job, instance) (last_over_time(otelctx_start_time_seconds[15m]) < time() - 900 - 600 unless last_over_time(otelctx_start_time_seconds[1h]
      offset 15m))) or increase(otelctx_lost_usd_total{otelctx_expected="false"}[15m])) > 5
    for: 20m
    labels:
      severity: warning
    annotations:
      summary: Prompt cache breaks are wasting money.
      description: Agent {{ $labels.otelctx_agent }} of {{ $labels.job }} loses ${{ $value | printf "%.2f" }} an hour
        to {{ $labels.otelctx_cause }}.
      runbook: grafana/runbooks.md#otelctxwasterate
  - alert: OtelctxHitRateCollapsed
    expr: agent_model:otelctx_hit_rate:15m < 0.5 * (agent_model:otelctx_hit_rate:6h > 0.5)
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: A prompt cache hit rate has fallen by more than half.
      description: Agent {{ $labels.otelctx_agent }} of {{ $labels.job }} reads only {{ $value | humanizePercentage }}
        of its {{ $labels.gen_ai_request_model }} prompts from the cache.
      runbook: grafana/runbooks.md#otelctxhitratecollapsed
  - alert: OtelctxCacheNeverWarms
    expr: agent_model:otelctx_reusable_tokens:increase15m > 100000 unless max_over_time(agent_model:otelctx_read_tokens:increase15m[1h])
      > 0
    for: 20m
    labels:
      severity: warning
    annotations:
      summary: An agent repeats its prompts and never reads the cache.
      description: Agent {{ $labels.otelctx_agent }} of {{ $labels.job }} sends {{ $labels.gen_ai_request_model }} the
        same tokens again and again, and none has come from the cache.
      runbook: grafana/runbooks.md#otelctxcacheneverwarms
  - alert: OtelctxObservationsDropped
    expr: sum by (job, otelctx_kind) ((last_over_time(otelctx_faults_total[15m]) unless last_over_time(otelctx_faults_total[1h]
      offset 15m) unless resets(otelctx_faults_total[15m]) > 0 unless on (job, instance) (last_over_time(otelctx_start_time_seconds[15m])
      < time() - 900 - 600 unless last_over_time(otelctx_start_time_seconds[1h] offset 15m))) or increase(otelctx_faults_total[15m]))
      > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: otelctx is missing calls. The agents are not affected.
      description: In {{ $labels.job }}, otelctx missed calls in the last 15 minutes ({{ $labels.otelctx_kind }}).
      runbook: grafana/runbooks.md#otelctxobservationsdropped
