import json
import tomllib
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from dispatcher.testing import ManualScheduler

NOW = datetime(2030, 1, 1, 10, 20, 30, tzinfo=UTC)
ROOT = Path(__file__).parents[2]
SAMPLES = Path(__file__).parent / "samples"


def document(imported):
    return tomllib.loads(imported.text)


@contextmanager
def applied(imported, now=NOW):
    with ManualScheduler(start=now) as scheduler:
        scheduler.apply(document(imported))
        yield scheduler


def fires(scheduler, trigger, count=50, after=NOW):
    return [fire.astimezone(UTC) for fire in scheduler.upcoming(trigger, count, after)]


def says(imported, words):
    """Whether both standard error and the file's comments have these words."""
    comments = [line[1:] for line in imported.text.split("\n") if line.startswith("#")]
    in_file = words in " ".join(" ".join(comments).split())
    return in_file and any(words in message for message in imported.messages)


def vectors(name):
    lines = (ROOT / "tests/schedules/vectors" / name).read_text().splitlines()
    return [json.loads(line) for line in lines]


def instants(texts):
    return [datetime.fromisoformat(text) for text in texts]
