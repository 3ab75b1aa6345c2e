import json
import re
import time

import pytest

from otelctx.storage.queries.status import Standing
from tests.support.commands import otelctx
from tests.support.results import START, mixed, result
from tests.support.transcripts import Session

CUTOFF = "2026-10-01T00:00:07Z"


def test_it_frees_space_and_leaves_the_totals_of_the_calls_that_stay(cli, store, db):
    store(*mixed(3000))
    size, staying = db.stat().st_size, json.loads(cli("report", "--json", "--since", CUTOFF).stdout)
    said = cli("prune", "--older-than", CUTOFF).stdout

    after = json.loads(cli("report", "--json").stdout)
    calls, totals = after["calls"], after["totals"]
    assert (calls, totals) == (staying["calls"], staying["totals"])
    status = dict.fromkeys(Standing.__struct_fields__)  # it weighs the calls outside a filter too
    assert [it | status for it in after["problems"]] == [it | status for it in staying["problems"]]
    assert 0 < totals["calls"] == len(calls) < 1500
    assert totals["cost_usd"] == pytest.approx(sum(call["cost_usd"] or 0 for call in calls))
    assert totals["waste"]["tokens"] == sum(problem["lost_tokens"] for problem in after["problems"])
    assert db.stat().st_size < 0.7 * size
    freed = (size - db.stat().st_size) / 1e6
    assert re.fullmatch(rf"Deleted {3000 - len(calls):,} of 3,000 calls, from .+, and freed {freed:.1f} MB.\n", said)


def test_a_dry_run_changes_nothing(cli, store, db):
    store(result(1), result(2, START + 30 * 86400))
    before = db.read_bytes()
    assert cli("prune", "--older-than", CUTOFF, "--dry-run").stdout.startswith("Would delete 1 of 2 calls")
    assert db.read_bytes() == before


def test_thirty_days_stay_by_default(cli, store):
    store(*(result(days, time.time() - days * 86400) for days in (29, 31)))
    cli("prune")
    assert [call["id"] for call in json.loads(cli("report", "--json").stdout)["calls"]] == ["29"]


def test_the_next_import_does_not_bring_pruned_calls_back(cli, tmp_path):
    session = Session()
    session.turn()
    path = session.save(tmp_path / "session.jsonl")
    otelctx("import", path)
    cli("prune", "--older-than", CUTOFF)
    latest = session.turn()
    otelctx("import", session.save(path))
    assert [call["id"] for call in json.loads(cli("report", "--json").stdout)["calls"]] == [latest]


def test_no_store_is_made_for_it(cli, db):
    assert cli("prune").stdout.startswith("Nothing to prune") and not db.exists()


def test_a_bad_age_or_a_foreign_file_is_refused_and_nothing_changes(cli, db):
    db.write_text("My notes.")
    assert "--older-than cannot use '30'" in cli("prune", "--older-than", "30", status=2).stderr
    assert "not an otelctx store" in cli("prune", status=2).stderr
    assert db.read_text() == "My notes."
