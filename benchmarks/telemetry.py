"""CPU per call of the telemetry output, exports included, beside the cost of one bare span from the same SDK.

python -m benchmarks.telemetry
"""

import os
import subprocess
import sys
import time

CALLS, BURST = 5000, 250
CASES = {
    "bare span": "one span with no attributes (the peer)",
    "off": "no provider and no exporter",
    "healthy": "all three signals",
    "breaking": "all three signals, and a break on every call",
}


def measure(case: str) -> float:
    from otelctx.export.telemetry import Telemetry, private
    from tests.support.emitted import broke, called

    if case == "bare span":
        provider = private.prepare("traces", ["otlp_proto_http"])(None)
        tracer = provider.get_tracer("peer")
        call, flush = lambda: tracer.start_span("call").end(), provider.force_flush
    else:
        telemetry = Telemetry()
        results = [called(origin={"span": (1, 1, 1)}, first_byte=0.4, lost=broke() if case == "breaking" else None)]
        call, flush = lambda: telemetry.write(results), lambda: telemetry.flush(10)
    call()
    flush()
    before = time.process_time()
    for _ in range(CALLS // BURST):  # flushing keeps the SDK's queue from dropping spans
        for _ in range(BURST):
            call()
        flush()
    return (time.process_time() - before) / CALLS


def main() -> None:
    from tests.support.receivers import Collector

    clean = {name: value for name, value in os.environ.items() if not name.startswith("OTEL")}
    seconds = {}
    for case, about in CASES.items():
        with Collector() as collector:
            variables = clean if case == "off" else clean | collector.variables
            seconds[case] = float(subprocess.check_output([sys.executable, "-m", __spec__.name, case], env=variables))
        assert len(collector.spans()) == (0 if case == "off" else CALLS + 1)
        print(f"{seconds[case] * 1e3:7.3f} ms {seconds[case] / seconds['bare span']:5.1f}x  {about}")


if __name__ == "__main__":
    print(measure(sys.argv[1])) if sys.argv[1:] else main()
