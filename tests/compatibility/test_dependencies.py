"""The built wheel works with the lowest versions that it allows, and beside other packages."""

import json
import subprocess
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tests.compatibility.environments import ROOT

# The first test to use an environment may have to download it.
pytestmark = pytest.mark.timeout(600)

QUARTZ_FILE = """<job-scheduling-data><schedule>
<job><name>report</name><job-class>shop.Report</job-class></job>
<trigger><cron><name>nightly</name><job-name>report</job-name>
<cron-expression>0 0 2 * * ?</cron-expression><time-zone>UTC</time-zone></cron></trigger>
</schedule></job-scheduling-data>"""


def test_the_versions_under_test_are_the_lower_bounds(lowest):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [lines for name, lines in project["optional-dependencies"].items() if name != "all"]
    bounds = {
        each.name: next(
            Version(bound.version) for bound in each.specifier if bound.operator == ">="
        )
        for lines in (project["dependencies"], *extras)
        for each in map(Requirement, lines)
    }
    code = "import sys, importlib.metadata as found; print(*map(found.version, sys.argv[1:]))"
    installed = map(Version, lowest.python(code, *bounds).split())
    assert dict(zip(bounds, installed, strict=True)) == bounds


@pytest.mark.usefixtures("deployment")
def test_the_lowest_versions_run_jobs_and_serve_pages(lowest):
    lowest.start("worker", "jobs", "--pool", "thread")
    lowest.program("use_every_message.py")
    lowest.program("use_every_library.py")

    listed = lowest.command("triggers", "--json").splitlines()
    assert "mornings" in [json.loads(line)["key"] for line in listed]
    assert "succeeded" in lowest.command("runs", "--job", "count")


def test_the_lowest_versions_import_and_apply_a_file(lowest, tmp_path):
    (tmp_path / "quartz.xml").write_text(QUARTZ_FILE)
    (tmp_path / "schedule.toml").write_text(lowest.command("import", "quartz", "quartz.xml"))
    assert "nightly" in lowest.command("apply", "schedule.toml")


def test_the_lowest_versions_refuse_a_bad_option_in_one_line(lowest):
    process = lowest.start("runs", "--limit", "many", stderr=subprocess.PIPE, text=True)
    [line] = process.communicate(timeout=60)[1].splitlines()
    assert (process.returncode, line[:7], "'many'" in line) == (2, "error: ", True)


def test_a_job_runs_beside_django_celery_beat(beside_beat):
    code = """
import django_celery_beat, jobs, dispatcher
with dispatcher.Scheduler("memory", "embedded") as scheduler:
    scheduler.start()
    print(scheduler.enqueue(jobs.echo, {"n": 7}).result("60s"))
"""
    assert beside_beat.python(code) == "{'n': 7}\n"
