"""States of Quartz's tables that are hard to catch real Quartz in, as other databases hold them."""

import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from dispatcher.common.errors import InvalidInput
from dispatcher.importers.quartz.quartz import import_quartz_tables
from tests.importers.support import NOW, applied, document, says

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
TEN = NOW.replace(minute=0, second=0)
KEY = "trigger_name trigger_group"
TABLES = {
    "job_details": "job_name job_group description job_class_name is_durable is_nonconcurrent "
    "is_update_data requests_recovery job_data",
    "triggers": f"{KEY} job_name job_group description next_fire_time prev_fire_time priority "
    "trigger_state trigger_type start_time end_time calendar_name misfire_instr job_data",
    "simple_triggers": f"{KEY} repeat_count repeat_interval times_triggered",
    "cron_triggers": f"{KEY} cron_expression time_zone_id",
    "simprop_triggers": f"{KEY} str_prop_1 str_prop_2 int_prop_1 int_prop_2",
    "blob_triggers": f"{KEY} blob_data",
    "calendars": "calendar_name calendar",
    "paused_trigger_grps": "trigger_group",
    "fired_triggers": f"{KEY} state",
    "scheduler_state": "instance_name last_checkin_time checkin_interval",
}
DETAILS = {
    "CRON": ("cron_triggers", {"cron_expression": "0 0 * * * ?", "time_zone_id": "UTC"}),
    "SIMPLE": ("simple_triggers", {"repeat_count": 0, "repeat_interval": 0, "times_triggered": 0}),
    "CAL_INT": ("simprop_triggers", {"str_prop_1": "DAY", "int_prop_1": 1, "int_prop_2": 0}),
}


def trigger(kind="CRON", name="t", detail=(), **columns):
    key = {"trigger_name": name, "trigger_group": "DEFAULT"}
    usual = {"job_name": "j", "job_group": "DEFAULT", "trigger_state": "WAITING"}
    usual |= {"trigger_type": kind, "start_time": TEN - 9 * DAY, "next_fire_time": TEN + HOUR}
    table, details = DETAILS[kind]
    return [("triggers", key | usual | columns), (table, key | details | dict(detail))]


@pytest.fixture
def imported(tmp_path):
    def fill(*rows, **options):
        job = {"job_name": "j", "job_group": "DEFAULT", "job_class_name": "a.B"}
        job |= {"is_nonconcurrent": "1", "is_update_data": "0", "requests_recovery": b"\x01"}
        with closing(sqlite3.connect(tmp_path / "quartz.db")) as db, db:
            for name, columns in TABLES.items():
                db.execute(
                    f"CREATE TABLE qrtz_{name} (sched_name, {columns.replace(' ', ', ')})".upper()
                )
            for name, row in [("job_details", job), *rows]:
                values = [v.timestamp() * 1000 if hasattr(v, "year") else v for v in row.values()]
                marks = ", ?" * len(row)
                db.execute(
                    f"INSERT INTO qrtz_{name} (sched_name, {', '.join(row)}) VALUES ('s'{marks})",
                    values,
                )
        return import_quartz_tables(f"sqlite:///{tmp_path / 'quartz.db'}", NOW, **options)

    return fill


def test_upper_case_names_and_other_forms_of_truth_are_read(imported):
    assert document(imported())["jobs"] == {"j": {"handler": "a.B", "overlap": "wait"}}


@pytest.mark.parametrize(
    ("rows", "start"),
    [
        (trigger(next_fire_time=TEN - HOUR), TEN - HOUR),
        # Quartz makes up a misfire by moving the next fire to the present.
        (trigger(next_fire_time=NOW, prev_fire_time=TEN - DAY), TEN),
        (trigger("CAL_INT", next_fire_time=NOW, prev_fire_time=TEN - 3 * DAY), TEN),
        # A clock change has shifted Quartz's hour for a while, and a short month its day for good.
        (trigger("CAL_INT", next_fire_time=TEN + DAY - HOUR, prev_fire_time=TEN - HOUR), TEN + DAY),
        (trigger("CAL_INT", detail={"str_prop_1": "MONTH"}, next_fire_time=TEN + DAY), TEN + DAY),
    ],
)
def test_a_trigger_starts_with_the_fire_that_quartz_owes(imported, rows, start):
    assert document(imported(*rows))["triggers"]["t"]["start"] == start


def test_a_trigger_that_quartz_stopped_is_paused(imported):
    result = imported(*trigger(trigger_state="ERROR"))

    assert document(result)["triggers"]["t"]["paused"] is True


@pytest.mark.parametrize(("state", "is_sent"), [("WAITING", True), ("PAUSED", False)])
def test_an_overdue_one_off_fires_unless_it_is_paused(imported, state, is_sent):
    result = imported(
        *trigger("SIMPLE", next_fire_time=TEN - DAY, trigger_state=state), publish="q"
    )

    with applied(result) as scheduler:
        scheduler.advance("1s")
        assert len(scheduler.published) == is_sent


def test_a_node_that_still_runs_is_named(imported):
    node = {"instance_name": "a", "last_checkin_time": NOW, "checkin_interval": 7500}

    assert says(imported(("scheduler_state", node)), "node 'a' checked in seconds ago")


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (trigger()[:1], "details is missing"),
        (trigger(trigger_type="NTH"), "Its type, 'NTH'"),
        (trigger(detail={"cron_expression": "0 0 25 * * ?"}), "hour is '25'"),
        (trigger(job_data=b"\xac\xed\x00\x05sr"), "damaged"),
        (trigger(job_data=b"\xac\xed\x00\x05t\x00\x01a"), "not a map"),
        (trigger(job_data=b"\xac\xed\x00\x05p"), "not a map"),
        (trigger(job_data=b"\xac\xed" + bytes(4 * 2**20)), "over 4 MiB"),
        (trigger(job_data=b'{"order": 7}'), "JSON"),
        (trigger(calendar_name="absent"), "Its calendar 'absent' is not in the tables"),
        ([*trigger(calendar_name="c"), ("calendars", {"calendar_name": "c"})], "'c' is left out"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_bad_row_is_left_out_and_the_rest_is_imported(imported, rows, words):
    result = imported(*rows, *trigger(name="other"))

    assert says(result, words)
    assert list(document(result)["triggers"]) == ["other"]


def test_quartz_nets_tables_are_refused(imported):
    with pytest.raises(InvalidInput, match=r"Quartz\.NET's"):
        imported(*trigger(start_time=638_000_000_000_000_000))


@pytest.mark.parametrize(
    ("rows", "hours_run", "is_skip_recorded"),
    [
        (trigger(misfire_instr=-1), [1, 2, 3], False),
        (trigger(misfire_instr=0), [3], True),
        (trigger(misfire_instr=2), [], True),
        (trigger("SIMPLE", misfire_instr=4), [1], False),
        (trigger("CAL_INT", start_time=TEN + HOUR), [1], False),
        (trigger(misfire_instr=-1, trigger_state="PAUSED"), [], False),
    ],
)
def test_fires_between_quartzs_stop_and_apply_are_neither_lost_nor_doubled(
    imported, rows, hours_run, is_skip_recorded
):
    result = imported(*rows)

    with applied(result, NOW + 3 * HOUR) as scheduler:
        for _ in range(2):
            scheduler.advance("1m")
            scheduler.apply(document(result))
        runs = scheduler.runs()

    ran = sorted(run.scheduled_for for run in runs if run.state != "skipped")
    assert ran == [TEN + hours * HOUR for hours in hours_run]
    assert any(run.state == "skipped" for run in runs) == is_skip_recorded


def test_a_fire_beyond_the_last_year_is_named_as_such(imported):
    result = imported(*trigger("SIMPLE", next_fire_time=TEN.replace(year=2999)))

    assert says(result, "LEFT OUT: Its next fire is after 2199")


def test_the_misfire_threshold_comes_from_the_properties(imported):
    properties = {"org.quartz.jobStore.misfireThreshold": "5000 "}
    result = imported(*trigger(), *trigger("SIMPLE", "once"), properties=properties)

    triggers = document(result)["triggers"]
    assert [triggers[key].get("misfire_threshold") for key in ("t", "once")] == ["5s", None]
