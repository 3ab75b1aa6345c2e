"""`otelctx serve`: one place that analyses the calls of many hosts.

    hosts -> app.py -> storage.spool -> consumer.py -> ingest -> the store, telemetry and alerts

app.py       HTTP: the token, the limits, and an answer once the records are on disk
routes.py    what each path accepts, turned into text-free records
consumer.py  the thread that takes them from the spool, in order, through analysis
listening.py where it may listen, and TLS; the dashboard does likewise
run.py       starting and stopping the whole
"""
