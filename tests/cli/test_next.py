"""Explaining an expression or a trigger."""

import pytest

from tests.cli.support import objects, out, refusal


def test_an_expression_needs_no_store(folder):
    options = ["--timezone", "Europe/Berlin", "--after", "2027-03-27", "--count", "3"]
    text = out("next", "0 30 2 * * ?", *options, "--db", "not://usable")
    assert text.splitlines()[:7] == [
        "Expression: 0 30 2 * * ?",
        "Dialect:    quartz",
        "Meaning:    At 02:30, every day (Europe/Berlin)",
        "",
        "  Sat 2027-03-27 02:30:00 CET",
        "  Sun 2027-03-28 03:00:00 CEST",
        "  Mon 2027-03-29 02:30:00 CEST",
    ]
    assert "Note: Daylight saving: on 2027-03-28" in text
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "dialect", "first", "note"),
    [
        (["0 0 13 * FRI"], "unix", "2027-01-08T00:00:00Z", "either day field"),
        (["0 0 9 ? * 1"], "quartz", "2027-01-03T09:00:00Z", "means Sunday"),
        (["0 0 9 ? * 1", "--dialect", "Spring"], "spring", "2027-01-04T09:00:00Z", "means Monday"),
        (["0 9 ? * MON *", "--dialect", "aws"], "aws", "2027-01-04T09:00:00Z", ""),
        ([" @monthly"], "unix", "2027-02-01T00:00:00Z", ""),
        (["*/20 * * * *"], "unix", "2027-01-01T12:20:00Z", ""),
        (["freq=monthly;byday=-1fr;byhour=9;byminute=0"], None, "2027-01-29T09:00:00Z", ""),
    ],
)
def test_dialects_and_their_surprises(arguments, dialect, first, note):
    [preview] = objects("next", *arguments, "--after", "2027-01-01T12:00:00Z")
    assert (preview["dialect"], preview["fires"][0]) == (dialect, first)
    assert note in " ".join(preview["notes"])


def test_a_trigger_fires_in_its_zone_and_by_its_calendars(engine):
    [preview] = objects("next", "ops/nightly", "--after", "2026-12-24", "--count", "2")
    assert preview["fires"] == ["2026-12-24T23:30:00-05:00", "2026-12-28T23:30:00-05:00"]
    assert preview["calendars"] == ["us"]


def test_an_expression_that_is_over_says_so():
    assert out("next", "0 0 0 1 1 ? 2020").endswith("No more fires.\n")


def test_mistakes_name_the_near_miss(engine):
    assert "Europe/Berlin" in refusal("next", "0 9 * * *", "--timezone", "Europe/Berln")
    assert "hour" in refusal("next", "0 25 * * *")
    assert "4 fields" in refusal("next", "0 9 * *")
    assert "ambiguous" in refusal("next", "0 9 * * *", "--after", "01/02/2027")
    assert "'ops/nightly'" in refusal("next", "ops/nigthly")
