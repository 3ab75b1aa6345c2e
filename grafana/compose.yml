# A local stack for trying otelctx's dashboards and alerts: docker compose -f grafana/compose.yml up
# With --profile fleet, and OTELCTX_TOKEN set to a secret, it also runs `otelctx serve` on ClickHouse.
# Hosts may then send to the server on port 4319, or through a relaying Collector on port 4320.
# Its passwords are absent or well known, so every port is on loopback.
name: otelctx

services:
  collector:
    image: otel/opentelemetry-collector-contrib:0.123.0
    command: [--config=/etc/collector.yml]
    volumes:
      - ./collector.yml:/etc/collector.yml:ro
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports:
      - 127.0.0.1:9090:9090

  alertmanager:
    image: prom/alertmanager:v0.28.1
    command: [--config.file=/etc/alertmanager.yml, --storage.path=/alertmanager, --cluster.listen-address=]
    volumes:
      - ./alertmanager.yml:/etc/alertmanager.yml:ro
    ports:
      - 127.0.0.1:9093:9093

  grafana:
    image: grafana/grafana:13.2.3
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/otelctx/dashboards/otelctx-cache.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
    volumes:
      - ./provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./dashboards:/etc/otelctx/dashboards:ro
    ports:
      - 127.0.0.1:3000:3000

  server:
    profiles: [fleet]
    build:
      context: ..
      dockerfile_inline: |
        FROM python:3.13-slim
        COPY pyproject.toml README.md LICENSE /src/
        COPY otelctx /src/otelctx
        COPY dashboard /src/dashboard
        RUN pip install --no-cache-dir "/src[clickhouse]" && useradd otelctx && install -d -o otelctx /state
        USER otelctx
    command: [otelctx, serve, --host, 0.0.0.0]
    environment:
      OTELCTX_TOKEN: ${OTELCTX_TOKEN:-}
      OTELCTX_DB: clickhouse://otelctx:${CLICKHOUSE_PASSWORD:-otelctx}@clickhouse/otelctx?state=/state/otelctx.db
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
      OTEL_EXPORTER_OTLP_PROTOCOL: http/protobuf
    depends_on: [clickhouse, collector]
    stop_grace_period: 1m  # it stores what it has accepted before it stops
    volumes:
      - server:/state
    ports:
      - 127.0.0.1:4319:4319

  relay:
    profiles: [fleet]
    image: otel/opentelemetry-collector-contrib:0.147.0
    command: [--config=/etc/relay.yml]
    environment:
      OTELCTX_SERVER: http://server:4319
      OTELCTX_TOKEN: ${OTELCTX_TOKEN:-}
    depends_on:
      relay-queue:
        condition: service_completed_successfully
    volumes:
      - ./relay.yml:/etc/relay.yml:ro
      - relay:/var/lib/otelcol
    ports:
      - 127.0.0.1:4320:4318

  # A new volume belongs to root, and the Collector's image runs as user 10001.
  relay-queue:
    profiles: [fleet]
    image: busybox:1.36
    command: [chown, "10001:10001", /var/lib/otelcol]
    volumes:
      - relay:/var/lib/otelcol

  clickhouse:
    profiles: [fleet]
    image: clickhouse/clickhouse-server:26.11
    environment:
      CLICKHOUSE_USER: otelctx
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:-otelctx}
    ulimits:
      nofile: 262144
    volumes:
      - clickhouse:/var/lib/clickhouse
    ports:
      - 127.0.0.1:8123:8123

volumes:
  clickhouse:
  prometheus:
  relay:
  server:
