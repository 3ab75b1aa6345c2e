# promtool test rules grafana/prometheus/rules.test.yml
# One sample a minute. `_x4` is four minutes without the series; `1+0x9` is ten samples of 1.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: the very first thrash of a new process fires at once, and lasts until the episode resolves
    interval: 1m
    input_series:
      - series: otelctx_alerts_total{job="shop", instance="a", otelctx_agent="triage", otelctx_kind="compaction_thrash", otelctx_reason="refill"}
        values: _x5 1+0x60
      - series: otelctx_alerts_open{job="shop", instance="a", otelctx_agent="triage", otelctx_kind="compaction_thrash", otelctx_reason="refill"}
        values: _x5 1+0x29 0+0x30
      - series: otelctx_alerts_open{job="shop", instance="a", otelctx_agent="triage", otelctx_kind="waste_rate", otelctx_reason="tools_changed"}
        values: 1+0x60
    alert_rule_test:
      - { eval_time: 4m, alertname: OtelctxCompactionThrash }
      - eval_time: 5m
        alertname: OtelctxCompactionThrash
        exp_alerts: &thrash
          - exp_labels: { severity: critical, job: shop, otelctx_agent: triage, otelctx_reason: refill }
            exp_annotations:
              summary: An agent's context compaction is going round in circles.
              description: Agent triage of shop is thrashing (refill).
              runbook: grafana/runbooks.md#otelctxcompactionthrash
      - { eval_time: 34m, alertname: OtelctxCompactionThrash, exp_alerts: *thrash }
      - { eval_time: 35m, alertname: OtelctxCompactionThrash }

  - name: thrash fires for a script that reported once, and for a later episode that no scrape saw open
    interval: 1m
    input_series:
      - series: otelctx_alerts_total{job="shop", instance="a", otelctx_agent="triage", otelctx_kind="compaction_thrash", otelctx_reason="refill"}
        values: _x5 1 stale
      - series: otelctx_alerts_total{job="shop", instance="b", otelctx_agent="triage", otelctx_kind="compaction_thrash", otelctx_reason="refill"}
        values: _x20 1+0x29 2+0x30
    alert_rule_test:
      - { eval_time: 6m, alertname: OtelctxCompactionThrash, exp_alerts: *thrash }
      - { eval_time: 17m, alertname: OtelctxCompactionThrash }
      - { eval_time: 49m, alertname: OtelctxCompactionThrash }
      - { eval_time: 50m, alertname: OtelctxCompactionThrash, exp_alerts: *thrash }
      - { eval_time: 62m, alertname: OtelctxCompactionThrash }

  - name: a gap in scraping does not bring an old thrash back, but a restarted process that thrashes again fires
    interval: 1m
    input_series:
      - series: otelctx_alerts_total{job="shop", instance="a", otelctx_agent="triage", otelctx_kind="compaction_thrash", otelctx_reason="refill"}
        values: 1+0x19 stale _x29 1+0x9 stale _x4 1+0x10
      - series: otelctx_alerts_open{job="shop", instance="a", otelctx_agent="triage", otelctx_kind="compaction_thrash", otelctx_reason="refill"}
        values: 0+0x19 stale _x29 0+0x9 stale _x4 1+0x10
    alert_rule_test:
      - { eval_time: 52m, alertname: OtelctxCompactionThrash }
      - { eval_time: 66m, alertname: OtelctxCompactionThrash, exp_alerts: *thrash }

  - name: an old process's past does not fire when Prometheus meets it, but its next thrash does, as does a new process's
    interval: 1m
    input_series:
      - series: otelctx_start_time_seconds{job="shop", instance="old"}
        values: _x120 0+0x60
      - series: otelctx_alerts_total{job="shop", instance="old", otelctx_agent="other", otelctx_kind="compaction_thrash", otelctx_reason="refill"}
        values: _x120 7+0x60
      - series: otelctx_alerts_total{job="shop", instance="old", otelctx_agent="triage", otelctx_kind="compaction_thrash", otelctx_reason="refill"}
        values: _x135 1+0x45
      - series: otelctx_start_time_seconds{job="shop", instance="new"}
        values: _x160 9300 stale
      - series: otelctx_alerts_total{job="shop", instance="new", otelctx_agent="triage", otelctx_kind="compaction_thrash", otelctx_reason="refill"}
        values: _x160 1 stale
    alert_rule_test:
      - { eval_time: 121m, alertname: OtelctxCompactionThrash }
      - { eval_time: 135m, alertname: OtelctxCompactionThrash, exp_alerts: *thrash }
      - { eval_time: 150m, alertname: OtelctxCompactionThrash }
      - { eval_time: 168m, alertname: OtelctxCompactionThrash, exp_alerts: *thrash }

  - name: waste that goes on fires; one dear break, cheap breaks and compactions do not
    interval: 1m
    input_series:
      - series: otelctx_lost_usd_total{job="shop", instance="a", otelctx_agent="triage", otelctx_cause="system_changed", otelctx_expected="false"}
        values: 0+0.1x60 6+0x40
      - series: otelctx_lost_usd_total{job="shop", instance="b", otelctx_agent="triage", otelctx_cause="system_changed", otelctx_expected="false"}
        values: 0+0.05x60 3+0x40
      - series: otelctx_lost_usd_total{job="shop", instance="a", otelctx_agent="triage", otelctx_cause="ttl_expired", otelctx_expected="false"}
        values: _x25 9+0x75
      - series: otelctx_lost_usd_total{job="shop", instance="a", otelctx_agent="triage", otelctx_cause="server_side", otelctx_expected="false"}
        values: 0+0.07x100
      - series: otelctx_lost_usd_total{job="shop", instance="a", otelctx_agent="triage", otelctx_cause="compaction", otelctx_expected="true"}
        values: 0+1x100
    alert_rule_test:
      - { eval_time: 25m, alertname: OtelctxWasteRate }
      - eval_time: 40m
        alertname: OtelctxWasteRate
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, otelctx_agent: triage, otelctx_cause: system_changed }
            exp_annotations:
              summary: Prompt cache breaks are wasting money.
              description: Agent triage of shop loses $9.00 an hour to system_changed.
              runbook: grafana/runbooks.md#otelctxwasterate
      - { eval_time: 70m, alertname: OtelctxWasteRate }

  - name: a hit rate that falls from 90% to 10% fires; one that was always low, or a trickle of calls, does not
    interval: 1m
    input_series:
      - series: otelctx_tokens_total{job="shop", otelctx_agent="triage", gen_ai_request_model="m", otelctx_kind="cache_read"}
        values: 0+90000x120 10810000+10000x39 11290000+90000x40
      - series: otelctx_tokens_total{job="shop", otelctx_agent="triage", gen_ai_request_model="m", otelctx_kind="cache_write"}
        values: 0+10000x120 1290000+90000x39 4810000+10000x40
      - series: otelctx_tokens_total{job="shop", otelctx_agent="triage", gen_ai_request_model="m", otelctx_kind="output"}
        values: 0+500000x200
      - series: otelctx_tokens_total{job="shop", otelctx_agent="one-shot", gen_ai_request_model="m", otelctx_kind="uncached"}
        values: 0+90000x200
      - series: otelctx_tokens_total{job="shop", otelctx_agent="trickle", gen_ai_request_model="m", otelctx_kind="cache_read"}
        values: 0+900x120 108000+0x79
      - series: otelctx_tokens_total{job="shop", otelctx_agent="trickle", gen_ai_request_model="m", otelctx_kind="uncached"}
        values: 0+100x120 13000+1000x79
    alert_rule_test:
      - { eval_time: 130m, alertname: OtelctxHitRateCollapsed }
      - eval_time: 150m
        alertname: OtelctxHitRateCollapsed
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, otelctx_agent: triage, gen_ai_request_model: m }
            exp_annotations:
              summary: A prompt cache hit rate has fallen by more than half.
              description: Agent triage of shop reads only 10% of its m prompts from the cache.
              runbook: grafana/runbooks.md#otelctxhitratecollapsed
      - { eval_time: 170m, alertname: OtelctxHitRateCollapsed }

  - name: repeated prompts with no read fire; a warm cache, or prompts with nothing to reuse, do not
    interval: 1m
    input_series:
      - series: otelctx_reusable_tokens_total{job="shop", otelctx_agent="triage", gen_ai_request_model="m"}
        values: 0+50000x60
      - series: otelctx_tokens_total{job="shop", otelctx_agent="triage", gen_ai_request_model="m", otelctx_kind="uncached"}
        values: 0+55000x60
      - series: otelctx_tokens_total{job="shop", otelctx_agent="triage", gen_ai_request_model="m", otelctx_kind="cache_read"}
        values: _x40 50000+50000x20
      - series: otelctx_reusable_tokens_total{job="shop", otelctx_agent="warm", gen_ai_request_model="m"}
        values: 0+50000x60
      - series: otelctx_tokens_total{job="shop", otelctx_agent="warm", gen_ai_request_model="m", otelctx_kind="cache_read"}
        values: 0+50000x60
      - series: otelctx_tokens_total{job="shop", otelctx_agent="one-shot", gen_ai_request_model="m", otelctx_kind="uncached"}
        values: 0+90000x60
    alert_rule_test:
      - { eval_time: 20m, alertname: OtelctxCacheNeverWarms }
      - eval_time: 30m
        alertname: OtelctxCacheNeverWarms
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, otelctx_agent: triage, gen_ai_request_model: m }
            exp_annotations:
              summary: An agent repeats its prompts and never reads the cache.
              description: Agent triage of shop sends m the same tokens again and again, and none has come from the cache.
              runbook: grafana/runbooks.md#otelctxcacheneverwarms
      - { eval_time: 40m, alertname: OtelctxCacheNeverWarms }

  - name: dropped calls fire for a quarter of an hour
    interval: 1m
    input_series:
      - series: otelctx_faults_total{job="shop", otelctx_kind="dropped"}
        values: 0+0x19 12+0x30
      - series: otelctx_faults_total{job="shop", otelctx_kind="failed"}
        values: 0+0x50
    alert_rule_test:
      - { eval_time: 19m, alertname: OtelctxObservationsDropped }
      - eval_time: 20m
        alertname: OtelctxObservationsDropped
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, otelctx_kind: dropped }
            exp_annotations:
              summary: otelctx is missing calls. The agents are not affected.
              description: In shop, otelctx missed calls in the last 15 minutes (dropped).
              runbook: grafana/runbooks.md#otelctxobservationsdropped
      - { eval_time: 36m, alertname: OtelctxObservationsDropped }
