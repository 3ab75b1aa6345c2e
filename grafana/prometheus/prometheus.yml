global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: [alertmanager:9093]

scrape_configs:
  - job_name: collector
    honor_labels: true # keep the `job` and `instance` that the Collector made from each process's resource
    static_configs:
      - targets: [collector:8889]
