"""The manual's samples run, its command lines parse, and its links lead somewhere."""

import doctest
import importlib
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

from dispatcher import Scheduler
from dispatcher.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OTHER_PAGES = [
    ROOT / name
    for name in ("compose/README.md", "examples/README.md", "CHANGELOG.md", "CONTRIBUTING.md")
]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)

# What a page leaves to its reader: the code before its samples, and the code that uses them.
BEFORE = {
    "dashboard.md": """
from fastapi import FastAPI
from dispatcher import Scheduler
app, scheduler, token = FastAPI(), Scheduler("memory"), "a-token-of-enough-length"
""",
    "guarantees.md": "from consumers import Context, handler",
}
AFTER = {
    "command-line.md": """
from dispatcher import Scheduler
register(Scheduler("memory"))
""",
    "monitoring.md": """
from consumers import handler
from dispatcher.testing import ManualScheduler
with ManualScheduler() as manual:
    request_id.set("r-1")
    run = manual.enqueue(handler(lambda: request_id.get(), name="look"), after="1s")
    request_id.set(None)
    manual.advance("1s")
    assert run.result() == "r-1"
""",
    "testing.md": """
from dispatcher.testing import ManualScheduler
with ManualScheduler() as manual:
    test_an_outage_costs_all_but_the_latest_report(manual)
with ManualScheduler() as manual:
    test_checking_out_sends_a_receipt(manual)
""",
    "workers.md": """
from dispatcher.testing import ManualScheduler
with ManualScheduler() as manual:
    assert manual.enqueue(check_order, {"order_id": 7}).result().startswith("checked 7")
""",
}
ALREADY_STORED = {
    "jobs": {"payroll": {"handler": "jobs.payroll"}},
    "calendars": {"weekend": {"weekdays": ["sat", "sun"]}, "us-holidays": {"holidays": "US"}},
}


def blocks(page, *languages):
    return [code for kind, code in FENCE.findall(page.read_text("utf-8")) if kind in languages]


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def programs(page):
    return [code for code in blocks(page, "python") if not code.startswith(">>>")]


def command_lines(page):
    """The arguments of each `dispatcher ...` in a page's blocks."""
    for code in blocks(page, "sh", "console", "ini", ""):
        for line in re.findall(r"(?:^|^\$ |\| |/bin/)dispatcher (.*)", code, re.MULTILINE):
            yield shlex.split(re.split(r" [&>|]", line)[0], comments=True)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def each(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda at: str(at.relative_to(ROOT)))


@each(filter(programs, PAGES))
def test_python_samples_run(page, tmp_path):
    script = [BEFORE.get(page.name, "")]
    for code in programs(page):
        if named := re.match(r"# (\w+)\.py\n", code):
            (tmp_path / f"{named[1]}.py").write_text(code, "utf-8")
            code = f"from {named[1]} import *"
        script.append(code)
    (tmp_path / "sample.py").write_text("\n".join([*script, AFTER.get(page.name, "")]), "utf-8")
    for code in blocks(page, "toml")[:1]:
        (tmp_path / "schedule.toml").write_text(code, "utf-8")

    done = subprocess.run(
        [sys.executable, "sample.py"], cwd=tmp_path, capture_output=True, text=True, timeout=60
    )

    assert done.returncode == 0, done.stderr
    if page.name == "README.md":
        assert [done.stdout] == blocks(page, "text")[:1]


@each(page for page in PAGES if blocks(page, "python") != programs(page))
def test_interpreter_sessions_print_what_they_show(page):
    text = "\n".join(code for code in blocks(page, "python") if code.startswith(">>>"))
    session = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    assert doctest.DocTestRunner().run(session).failed == 0


@each(page for page in PAGES if blocks(page, "toml"))
def test_schedule_samples_apply(page):
    with Scheduler("memory") as scheduler:
        scheduler.apply(ALREADY_STORED)
        for content in filter(None, map(tomllib.loads, blocks(page, "toml"))):
            if "every" in content:
                content = {"triggers": {"fragment": {"job": "payroll", **content}}}
            assert scheduler.apply(content).changes


@each(page for page in PAGES if any(command_lines(page)))
def test_command_lines_parse(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for arguments in command_lines(page):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        command.make_context(command.name, arguments)


def test_the_reference_has_every_command_and_method():
    commands = prose(ROOT / "docs/command-line.md")
    names = typer.main.get_command(app).commands
    assert [name for name in names if not re.search(rf"`{name}[ `]", commands)] == []
    methods, awaitable = prose(ROOT / "docs/api.md"), prose(ROOT / "docs/asyncio.md")
    public = [name for name in dir(Scheduler) if name[0] != "_"]
    assert [n for n in public if f"`{n}(" not in methods and f"`{n}`" not in awaitable] == []


@pytest.mark.parametrize(
    ("package", "page"),
    [("dispatcher", "api.md"), ("consumers", "workers.md"), ("dispatcher.testing", "testing.md")],
)
def test_every_export_is_documented(package, page):
    text = (ROOT / "docs" / page).read_text("utf-8")
    exports = importlib.import_module(package).__all__
    assert [name for name in exports if not re.search(rf"[`@.]{name}\b", text)] == []


@each(PAGES + OTHER_PAGES)
def test_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = (page.parent / path).resolve() if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []
