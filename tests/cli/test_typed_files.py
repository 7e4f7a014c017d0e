"""However a schedule file is typed or saved, it means the same as the clean one."""

import unicodedata
from pathlib import Path

import pytest

from tests.cli.support import objects, out, refusal

CLEAN = """\
[calendars.closed]
dates = [2040-01-03]

[calendars.weekend]
weekdays = ["sat", "sun"]

[jobs."büro/größe"]
handler = "jobs.measure"
overlap = "wait"
timeout = "5m"

[triggers."büro/täglich"]
job = "büro/größe"
cron = "0 30 9 ? JAN MON-SAT"
timezone = "Europe/Berlin"
calendars = ["closed", "weekend"]
misfire = "fire_all"
start = 2040-01-02T09:00:00
end = 2040-01-09
"""


def replacing(*pairs):
    text = CLEAN
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    return text


VARIANTS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "byte-order mark": f"\ufeff{CLEAN}",
    "no last newline": CLEAN.rstrip(),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "letter case": replacing(
        ("JAN MON-SAT", "jan Mon-sat"),
        ("Europe/Berlin", "europe/BERLIN"),
        ('"sat", "sun"', '"Saturday", "SUN"'),
        ("wait", "Wait"),
        ("fire_all", "FIRE_ALL"),
        ("5m", "5 Min"),
    ),
    "spaces in values": replacing(
        ('= "', '= " '),
        ('"\n', ' "\n'),
        ("30 9", "30   9"),
        ("büro/", "büro / "),
        ('", "', ' ", "'),
    ),
    "spaces around lines": "".join(f"\t {line}  \n" for line in CLEAN.splitlines()),
    "dates as text": replacing(
        ("2040-01-03", '"2040-01-03"'),
        ("2040-01-02T09:00:00", '"2040-01-02 09:00"'),
        ("2040-01-09", '" 2040-01-09"'),
    ),
    "an offset": replacing(("T09:00:00", "T08:00:00Z")),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_it_means_the_same(variant):
    file = Path("schedule.toml")
    file.write_bytes(VARIANTS[variant].encode())
    out("apply", "schedule.toml")
    [preview] = objects("next", "büro/täglich", "--count", "10")
    assert preview["fires"] == [f"2040-01-0{day}T09:30:00+01:00" for day in (2, 4, 5, 6, 9)]
    file.write_bytes(CLEAN.encode())
    assert out("apply", "schedule.toml") == "Applied: no changes, 4 unchanged.\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [(CLEAN.replace("\n", "\r"), "end in CR alone"), (f"```toml\n{CLEAN}```", "Markdown's fence")],
    ids=["cr", "fence"],
)
def test_a_form_that_toml_forbids_is_named(text, cause):
    Path("schedule.toml").write_bytes(text.encode())
    assert cause in refusal("plan", "schedule.toml")
