import subprocess
import sys
import tomllib
from urllib.parse import urlsplit

import pytest
from typer.testing import CliRunner

from dispatcher import Scheduler
from dispatcher.cli.app import app
from dispatcher.importers.source import MAX_SOURCE_BYTES
from tests.importers.support import SAMPLES

CELERY_APP = """
from celery import Celery

print("starting up")
app = Celery("shop", include=["shop_tasks"])

@app.on_after_finalize.connect
def schedule(sender, **_):
    sender.add_periodic_task(10, sender.signature("shop_tasks.tidy", args=[7]), name="tidy")
"""
CELERY_TASKS = """
from celery import shared_task

@shared_task(queue="chores")
def tidy(days): ...
"""


def run(*arguments, **options):
    return CliRunner().invoke(app, ["import", *map(str, arguments)], **options)


@pytest.mark.parametrize(
    ("kind", "sample", "triggers"),
    [("crontab", "user.crontab", 4), ("quartz", "quartz-2.0.xml", 3)],
)
def test_the_output_is_a_file_to_apply_and_notes_go_to_standard_error(
    kind, sample, triggers, tmp_path
):
    result = run(kind, "-", input=(SAMPLES / sample).read_bytes())

    assert result.exit_code == 0
    assert "UTC was assumed" in result.stderr
    (tmp_path / "schedule.toml").write_bytes(result.stdout_bytes)
    with Scheduler("memory") as scheduler:
        scheduler.apply(tmp_path / "schedule.toml")
        assert len(scheduler.triggers()) == triggers


@pytest.mark.parametrize(
    ("line", "options", "status"),
    [
        ("", ["--strict"], 0),
        ("@reboot /bin/warm", [], 0),
        ("@reboot /bin/warm", ["--strict"], 1),
        ("61 * * * * /bin/poll", [], 1),
        ("hourly /bin/poll", [], 1),
    ],
)
def test_the_status_says_whether_a_line_was_lost(line, options, status):
    result = run("crontab", "-", *options, input=f"0 3 * * * /bin/dump\n{line}\n")

    assert result.exit_code == status
    assert list(tomllib.loads(result.stdout)["triggers"]) == ["cron/dump"]


@pytest.mark.parametrize(
    "faulty",
    ["<jb/>", "<job><name>b</name><job-class>B</job-class><recover>maybe</recover></job>"],
)
def test_a_faulty_quartz_entry_fails_the_import(faulty):
    good = "<job><name>a</name><job-class>A</job-class></job>"
    content = f"<job-scheduling-data><schedule>{good}{faulty}</schedule></job-scheduling-data>"

    result = run("quartz", "-", input=content)

    assert result.exit_code == 1
    assert "the source has 1 fault;" in result.stderr
    assert list(tomllib.loads(result.stdout)["jobs"]) == ["a"]


def test_a_celery_app_is_loaded_as_beat_loads_it(tmp_path):
    (tmp_path / "shop.py").write_text(CELERY_APP)
    (tmp_path / "shop_tasks.py").write_text(CELERY_TASKS)
    command = [sys.executable, "-P", "-c", "from dispatcher.cli import main; main()"]

    done = subprocess.run(
        [*command, "import", "celery", "shop.py"], cwd=tmp_path, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    publish = tomllib.loads(done.stdout)["jobs"]["celery/tidy"]["publish"]
    assert (publish["routing_key"], publish["args"]) == ("chores", [7])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("quartz", SAMPLES / "user.crontab"), "line 1: not well-formed XML"),
        (("crontab", SAMPLES / "quartz-2.0.xml"), "line 1 is XML"),
        (("crontab", SAMPLES / "absent"), "absent': No such file"),
        (("crontab", SAMPLES / "user.crontab", "--timezone", "Berlin"), "'Berlin'"),
        (("quartz", SAMPLES / "spring.xml", "--scheduler", "a"), "for a database's URL"),
        (("celery", "no_such_module"), "can't be loaded"),
        (("celery", "json:dumps"), "not a Celery app"),
    ],
)
def test_a_fault_is_one_line_and_no_file(arguments, words):
    result = run(*arguments)

    assert (result.exit_code, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    assert words in line


def test_a_file_over_the_limit_is_refused():
    assert "limit of 4 MiB" in run("crontab", "-", input=b"#" * (MAX_SOURCE_BYTES + 1)).stderr


@pytest.mark.parametrize("kind", ["quartz", "crontab", "celery", "django-celery-beat"])
@pytest.mark.parametrize(
    "source",
    [
        "postgresql://user:hunter2@127.0.0.1:{port}/absent",
        "postgresql://user:hun@ter2@127.0.0.1:{port}/absent",
        "postgresql://user:hun ter2@127.0.0.1:port/absent",
        "postgresql://user:hunter2@127.0.0.1:{port}/absent?colour=red",
        "jdbc:postgresql://127.0.0.1:{port}/absent?user=user&password=hunter2",
        "jdbc:oracle:thin:user/hunter2@127.0.0.1:{port}:absent",
        "jdbc:sqlserver://127.0.0.1:{port};user=user;password=hun ter2",
        "unknown://user:hunter2@127.0.0.1:{port}/absent",
        "mysql+absent://user:hunter2@127.0.0.1:{port}/absent",
        "user:hunter2@127.0.0.1/absent",
        "host=127.0.0.1 password='hun ter2'",
    ],
)
def test_no_password_is_printed(kind, source, postgres_server):
    result = run(kind, source.format(port=urlsplit(postgres_server).port))

    assert (result.exit_code, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    assert line.startswith("error: ")
    assert "ter2" not in line


def test_a_sqlite_file_that_is_missing_is_not_created(tmp_path):
    result = run("quartz", f"sqlite:///{tmp_path / 'absent.db'}")

    assert "unable to open" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_later_properties_replace_earlier_ones(tmp_path):
    (tmp_path / "local.properties").write_text("nightly.cron = 0 0 4 * * ?")
    files = [SAMPLES / "spring.properties", tmp_path / "local.properties"]

    result = run("quartz", SAMPLES / "spring.xml", *(f"--properties={file}" for file in files))

    assert tomllib.loads(result.stdout)["triggers"]["billing/nightly"]["cron"] == "0 0 4 * * ?"
