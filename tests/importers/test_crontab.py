import os
import re
import shlex
from datetime import UTC, datetime, timedelta
from itertools import count, islice
from pathlib import PurePath

import pytest

from consumers import Context
from consumers.builtin.programs import ProgramRunner
from dispatcher.common.errors import InvalidInput
from dispatcher.importers.crontab.crontab import import_crontab
from tests.importers.support import NOW, SAMPLES, applied, document, fires, instants, says, vectors

SAMPLE = (SAMPLES / "user.crontab").read_bytes()


def imported(text, **options):
    return import_crontab(text.encode(), NOW, **options)


@pytest.fixture
def output_of(tmp_path, monkeypatch):
    """Run a crontab's one job on a worker that allows what the importer says to allow."""
    monkeypatch.setenv("HOME", str(tmp_path))

    def run(text):
        result = imported(text)
        [advice] = [line for line in result.messages if "--allow-program" in line]
        [job] = document(result)["jobs"].values()
        runner = ProgramRunner(shlex.split(advice.partition("--allow-program")[2]), grace=1)
        return runner.run_program(Context(run_id="1", scheduled_for=NOW), **job["data"])["output"]

    return run


def test_the_sample_keeps_its_times_zones_and_comments():
    result = import_crontab(SAMPLE, NOW, timezone="europe/berlin")

    triggers = document(result)["triggers"]
    assert {key: (each["cron"], each["timezone"]) for key, each in triggers.items()} == {
        "cron/pg_dump": ("30 2 * * *", "Europe/Berlin"),
        "cron/poll": ("*/15 9-17 * * mon-fri", "Europe/Berlin"),
        "cron/mail": ("0 22 1-7 * 6", "Asia/Tokyo"),
        "cron/tidy": ("@weekly", "Asia/Tokyo"),
    }
    assert '# Nightly dump, café included\n[jobs."cron/pg_dump"]' in result.text
    assert says(result, "MAILTO is not carried over")
    assert says(result, "@reboot is not a time")
    assert result.summary == "Imported 5 jobs and 4 triggers; 1 left out."


def test_fires_are_those_of_the_vectors():
    cases = vectors("unix_cron.jsonl")
    text = "".join(
        f"CRON_TZ={case['timezone']}\n{case['expression']} job{index}\n"
        for index, case in enumerate(cases)
    )
    with applied(imported(text)) as scheduler:
        for index, case in enumerate(cases):
            after = datetime.fromisoformat(case["after"])
            assert fires(scheduler, f"cron/job{index}", 8, after) == instants(case["fires"]), case


@pytest.mark.parametrize(
    ("times", "matches"),
    [
        ("0 22 1-7 * 6", lambda t: t.hour == 22 and (t.day <= 7 or t.weekday() == 5)),
        ("0 4 */2 * 7", lambda t: t.hour == 4 and t.day % 2 and t.weekday() == 6),
        ("*/90 */30 * * *", lambda t: t.hour == 0),
        ("@weekly", lambda t: t.hour == 0 and t.weekday() == 6),
    ],
)
def test_the_next_fifty_fires_follow_crons_rules(times, matches):
    hours = (datetime(2030, 1, 1, 11, tzinfo=UTC) + timedelta(hours=n) for n in count())
    with applied(imported(f"{times} job")) as scheduler:
        assert fires(scheduler, "cron/job") == list(islice(filter(matches, hours), 50))


@pytest.mark.parametrize(
    ("text", "output"),
    [
        ("@daily echo a b | tr a-z A-Z && echo $((1 + 2)) # why", "A B\n3\n"),
        (r"@daily printf '\%s-\%s\n' a b", "a-b\n"),
        (r"@daily cat%one%100\% two", "one\n100% two\n"),
        ('A = " it\'s $HOME; `id` "\n@daily printenv A', " it's $HOME; `id` \n"),
        ("A=1\nA=2 # kept\n@daily printenv A\nA=3", "2 # kept\n"),
        ("PATH=/bin:/usr/bin\n@daily echo $PATH", "/bin:/usr/bin\n"),
        ("SHELL=/bin/bash\n@daily echo {1..3}", "1 2 3\n"),
        ("SHELL=/bin/echo\n@daily it's $A", "-c it's $A\n"),
        ("@daily A=b printenv A", "b\n"),
        ("@daily echo '\x1b\x7f\u2028\"'", '\x1b\x7f\u2028"\n'),
    ],
)
def test_commands_keep_their_meaning(output_of, text, output):
    assert output_of(text) == output


def test_commands_start_in_the_home_folder(output_of, tmp_path):
    assert output_of("@daily pwd -P") == f"{os.path.realpath(tmp_path)}\n"
    assert output_of("HOME=/\n@daily pwd") == "/\n"


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.replace(b"\n", b"\r\n"),
        SAMPLE.replace(b"\n", b"\r"),
        b"\xef\xbb\xbf" + SAMPLE,
        SAMPLE.rstrip(),
        SAMPLE.replace(b"\n", b"\n \t"),
        SAMPLE.replace(b" * ", b"\t*  "),
    ],
    ids=["crlf", "cr", "bom", "no final newline", "indented", "tabs"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved):
    assert document(import_crontab(saved, NOW)) == document(import_crontab(SAMPLE, NOW))


def test_a_system_crontab_gives_each_user_a_queue():
    result = imported("17 * * * * root\tcd / && run-parts /etc/cron.hourly\n@daily shop tidy\n")

    jobs = document(result)["jobs"]
    assert {key: job["queue"] for key, job in jobs.items()} == {
        "cron/run-parts": "cron-root",
        "cron/tidy": "cron-shop",
    }
    assert jobs["cron/tidy"]["data"] == {"args": ["sh", "-c", "cd || exit; tidy"]}
    assert says(result, "As shop, on its host, run: dispatcher worker --queue cron-shop")


@pytest.mark.parametrize(
    ("commands", "path", "queues"),
    [
        (["deploy /usr/bin/python3 /srv/a.py", "deploy /srv/b.sh"], None, ["cron-deploy"] * 2),
        (["postgres cd /srv && vacuumdb -a"], None, ["cron-postgres"]),
        (["app php artisan schedule:run", "backup tidy"], None, ["cron-app", "cron-backup"]),
        (["shop tidy"], "/etc/cron.d/shop", ["cron-shop"]),
        (["shop tidy"], "/home/shop/crontab", [None]),
        (["./manage.py tidy"], "/srv/shop/etc/crontab", [None]),
        (["php artisan schedule:run", "tidy.sh now"], "/srv/shop/cron.d/app", [None, None]),
        (["flock /tmp/lock /srv/a.sh", "bash /srv/b.sh"], None, [None, None]),
        (["tidy /var/tmp", "report > /srv/out.sh"], None, [None, None]),
    ],
)
def test_the_lines_show_whether_a_user_stands_before_each_command(commands, path, queues):
    text = "".join(f"@daily {command}\n" for command in commands)
    result = imported(text, path=path and PurePath(path))

    assert [job.get("queue") for job in document(result)["jobs"].values()] == queues


def test_a_word_that_may_be_a_user_is_pointed_out():
    text = "@daily deploy /srv/tidy"

    assert says(imported(text), "'deploy' is read as a program. If it is a user, pass --system")
    assert not says(imported(text, system=False), "is read as a program")


def test_alike_commands_get_keys_of_their_own():
    result = imported("@daily tidy a\n@hourly tidy b\n@weekly tidy-2\n")

    assert [each["job"] for each in document(result)["triggers"].values()] == [
        "cron/tidy",
        "cron/tidy-2",
        "cron/tidy-2-2",
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("@daily a", "UTC was assumed"),
        ("0 0 31 2 * a", "can never fire"),
        ("0~30 * * * * a", "random choice"),
        ("*/90 * * * * a", "longer than its field"),
        ("0 22-2 * * * a", "wraps round"),
        ("0 0 * * fri-mon a", "wraps round"),
        ("@daily date +%F", "the text after % is the command's input"),
        ("TZ=Asia/Tokyo\n@daily a", "not to the times of fires"),
        ("PATH=$PATH:/opt\n@daily a", "not expanded"),
        ("a.b=1\n@daily a", "a shell can't set it"),
        ("RANDOM_DELAY=5\n@daily a", "became jitter"),
        ("CRON_TZ=Europe/Berlin\n*/15 2 * * * a", "cron just follows the clock"),
    ],
)
def test_differences_are_named(text, words):
    assert says(imported(text), words)


def test_values_of_variables_stay_off_standard_error():
    lines = ["A=$hunter2", "@reboot a hunter2", "@reboot B='x hunter2' b", "@reboot C=hunter2;c"]

    assert "hunter2" not in str(imported("\n".join(lines)).messages)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b"61 * * * * root a", "minute is '61'"),
        (b"* * * * *", "not a crontab line"),
        (b"0 5 * * mo root now", "weekday"),
        (b"0 0 5 * * ? backup", "more than five"),
        (b"@dayly root a", "did you mean '@daily'"),
        (b"CRON_TZ=Mars/Base\n@daily root a\n@hourly root b", "Mars/Base"),
        (b"@daily /bin/b c", "needs a user"),
        (b"@daily root caf\xe9", "not UTF-8"),
        (b"RANDOM_DELAY=soon", "number of minutes"),
        (b"A=" + b"x" * 20_000, "over 16,384"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_bad_line_is_left_out_and_the_rest_is_imported(line, words):
    result = import_crontab(b"# caf\xe9\n@daily root good\n" + line, NOW)

    assert says(result, words)
    assert any(re.match("line [34].*LEFT OUT", message) for message in result.messages)
    assert list(document(result)["triggers"]) == ["cron/good"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n\nDear reader", "line 3: It is not a crontab line"),
        ("@daily a".encode("utf-16"), "line 1 holds a NUL"),
        (b"<?xml version='1.0'?>", "line 1 is XML"),
        (b'<?xml version="1.0"?>\n<a b="c"/>', "line 1 is XML"),
        (b"\x1b[32m@daily a", "line 1: .*colour codes"),
        (b"# nothing", "no jobs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_refused_with_its_line(content, message):
    with pytest.raises(InvalidInput, match=message):
        import_crontab(content, NOW)


@pytest.mark.parametrize(
    ("given", "zone"),
    [
        ("UTC+3", "UTC-03:00"),
        ("GMT-2", "UTC+02:00"),
        ("IST-5:30", "UTC+05:30"),
        ("<+04>-4", "UTC+04:00"),
        ("EST", "UTC-05:00"),
        ("EST5EDT", "EST5EDT"),
        (":Europe/Berlin", "Europe/Berlin"),
    ],
)
def test_a_zone_is_read_as_posix_has_it(given, zone):
    result = imported(f"CRON_TZ={given}\n0 9 * * * /bin/a\n")

    assert document(result)["triggers"]["cron/a"]["timezone"] == zone
    assert says(result, "which is how cron reads it") == zone.startswith("UTC")


def test_an_unknown_zone_leaves_out_only_the_trigger():
    result = imported("CRON_TZ=Europe/Berln\n0 9 * * * /bin/a\n")

    assert list(document(result)) == ["jobs"]
    assert says(result, "LEFT OUT: CRON_TZ is 'Europe/Berln'")
