"""otelctx's metrics as Prometheus names them, and the one way in which dashboards and rules read a counter."""

from otelctx.export.telemetry import metrics


def _flat(name: str) -> str:
    return name.replace(".", "_")


SERVICE = "job"  # the Collector fills it from `service.name`
AGENT, MODEL, KIND = _flat(metrics.AGENT), _flat(metrics.MODEL), _flat(metrics.KIND)
CAUSE, OUTCOME, REASON = _flat(metrics.CAUSE), _flat(metrics.OUTCOME), _flat(metrics.REASON)
SENDER = _flat(metrics.SERVICE)  # behind `otelctx serve`, where the job is the server's
RELEASE, PART = _flat(metrics.RELEASE), _flat(metrics.PART)

WASTE = f'{_flat(metrics.EXPECTED)}="false"'
READ = f'{KIND}="cache_read"'
PROMPT = f'{KIND}=~"cache_read|cache_write|uncached"'
DEPLOY = f'{CAUSE}="deploy"'
THRASH = f'{KIND}="compaction_thrash"'

SUFFIXES = {"counter": "_total", "up-down counter": "", "gauge": "", "histogram": "_bucket"}

SECONDS = {"10m": "600", "15m": "900", "$__range": "$__range_s", "$__interval": "$__interval_ms / 1000"}  # by window
FIRST_REPORT_SECONDS = 600  # within which a new process reaches Prometheus: ten of the SDK's export intervals


def labels(metric: str) -> set[str]:
    return {SERVICE, *map(_flat, metrics.METRICS[metric].attributes)}


def series(metric: str, *matchers: str) -> str:
    declared = metrics.METRICS[metric]
    name = _flat(metric) + ("_seconds" if declared.unit == "s" else "") + SUFFIXES[declared.type]
    return f"{name}{{{', '.join(matchers)}}}" if matchers else name


def growth(selector: str, window: str) -> str:
    """`increase()`, except that a new series counts in full.

    A series is born with its first value, so `increase()` alone misses a process's first break, its first alert and
    all of a short script. A series is new if the hour before the window had no sample: a gap in scraping is no birth.
    One whose process has restarted is left to `increase()`, which adds up its lives. So is one whose process began
    long before the window and had not been seen, since its totals are from an unknown time.
    """
    within, before = f"{selector}[{window}]", f"{selector}[1h] offset {window}"
    new = f"last_over_time({within}) unless last_over_time({before}) unless resets({within}) > 0"
    start = series("otelctx.start_time")
    old = f"last_over_time({start}[{window}]) < time() - {SECONDS[window]} - {FIRST_REPORT_SECONDS}"
    met_late = f"{old} unless last_over_time({start}[1h] offset {window})"
    return f"({new} unless on ({SERVICE}, instance) ({met_late})) or increase({within})"


def total(expression: str, *by: str) -> str:
    return f"sum by ({', '.join(by)}) ({expression})" if by else f"sum({expression})"
