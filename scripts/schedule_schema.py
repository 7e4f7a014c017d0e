"""Write docs/schedule.schema.json, and the tables of docs/schedule-file.md, from the models.

Run it after changing an option: python scripts/schedule_schema.py
"""

import json
import re
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from dispatcher.common.models import Between, Longest, Model, Option
from dispatcher.definitions.feed import FeedOptions
from dispatcher.definitions.job import JobOptions
from dispatcher.definitions.limit import LimitOptions
from dispatcher.definitions.queue import QueueOptions
from dispatcher.definitions.trigger import TriggerOptions
from dispatcher.formats.delays import DELAY_OPTIONS
from dispatcher.formats.publish import Publish
from dispatcher.schedules import CALENDAR_FIELDS
from dispatcher.schedules.cron.parser import DIALECTS, LONGEST_EXPRESSION
from dispatcher.schedules.schedule import MOST_COUNT
from dispatcher.schedules.timeline import MOST_CALENDARS

Schema = dict[str, Any]

DOCS = Path(__file__).parent.parent / "docs"

# Each option's meaning, in the order of the manual. Types, defaults and ranges are the models'.
MEANINGS = {
    "job": {
        "handler": "The name that a worker has registered. Give this or `publish`.",
        "publish": "A message to send to a consumer of your own, instead of a handler.",
        "data": "The handler's keyword arguments, or the message's content.",
        "description": "Text for people.",
        "tags": "Names by which `tag:NAME` selects the job.",
        "queue": "The workers' queue: up to 80 ASCII letters, digits, `_`, `.`, `:` and `-`.",
        "priority": "Higher is more urgent.",
        "overlap": "What a new run does while an earlier one is unfinished.",
        "max_concurrent": "How many runs may be under way before `overlap` applies.",
        "rate_limit": 'Runs per period, evenly spaced, such as `"100/m"` or `"5/10s"`.',
        "per": "A data field. Each value is a lane, with its own `overlap` and `rate_limit`.",
        "ordered": "Run each lane one at a time, in the order enqueued. A failure holds its lane.",
        "limit": "The name of a limit that it shares with other jobs.",
        "retries": "How many more attempts follow a failure.",
        "backoff": "The least wait before a retry. It doubles each time, up to an hour.",
        "timeout": "How long one attempt may take. Without it there is no limit.",
        "lease": "How long a silent worker keeps a run, 3s to 1h. Heartbeats renew it.",
        "recover": "Whether a run whose worker is lost runs again. `false` is at most once.",
        "persist_state": 'Keep `context.state` between runs. It makes `overlap` default to "wait".',
        "initial_state": "The state that the first run gets, while none has been saved.",
        "on_success": "Jobs to run after a run succeeds.",
        "on_failure": "Jobs to run after a run has failed for good.",
        "on_duplicate": "What a call does when its key already has a run. Without it, `merge`.",
        "unique_for": "Keep a key's first call, until this long after its run has succeeded.",
        "debounce": "Run this long after the last of the calls with one key, or with equal data.",
        "max_wait": "The longest that `debounce` puts a run off. Without it, ten times as long.",
        "expires": "Skip a run that has not started this long after it was due.",
        "expect_every": "Raise a problem when the job has not succeeded for this long.",
        "retention": "How long its finished runs are kept, in place of the scheduler's setting.",
        "failed_retention": "The same, for its failed runs alone.",
        "renamed_from": "Its earlier keys. It takes over their runs, state and pauses.",
        "replies": "The same as `replies` in `publish`.",
    },
    "publish": {
        "format": "The form of the message.",
        "exchange": "The exchange. The default one delivers to the queue in `routing_key`.",
        "routing_key": "Up to 255 bytes. For Celery and Dramatiq, their default queue if left out.",
        "headers": "Your own headers.",
        "properties": "AMQP properties, such as `expiration` or `app_id`.",
        "replies": "Wait for the consumer's reply. The job then needs a `timeout`.",
        "task": "For `celery` and `dramatiq`: the task's registered name.",
        "args": "For `celery` and `dramatiq`: positional arguments.",
        "body": "For `text` and `bytes`: the message.",
        "body_base64": "For `bytes`: the message, in Base64.",
        "type": "For `cloudevents`: the event's type.",
        "source": "For `cloudevents`: the event's source, a URI reference.",
        "subject": "For `cloudevents`: the event's subject.",
        "timezone": "The zone of `{local_date}` and the like. Without it, the trigger's.",
    },
    "trigger": {
        "job": "The job's key. With several, each fire makes a run of each.",
        "cron": "A cron expression: five fields are Unix, and six or seven are Quartz.",
        "every": 'An interval of elapsed time, such as `"30s"`.',
        "calendar_interval": 'Days, weeks, months or years on the local clock: `"1 month"`.',
        "rrule": 'An RFC 5545 rule, such as `"FREQ=MONTHLY;BYDAY=-1FR"`.',
        "at": "One instant. A past one fires once, when it is first applied.",
        "dialect": "How `cron` is read, if not by its number of fields.",
        "window": 'For `every`: the times of day between which it fires, `["09:00", "17:00"]`.',
        "weekdays": 'For `every`: the days on which it fires, such as `["mon-fri"]`.',
        "timezone": "An IANA name. Without it, UTC, never the machine's zone.",
        "start": 'No fire is earlier. Intervals and rules count from it. `"now"` fires at once.',
        "end": "No fire is later. It is inclusive, and a bare date includes that day.",
        "count": "The total number of fires.",
        "calendars": "The calendars whose times are left out.",
        "on_excluded": "Whether a fire on an excluded day is skipped, or moved to an allowed one.",
        "misfire": "Which overdue fires run after a misfire.",
        "misfire_threshold": "How late a fire may be before it is a misfire; 1s or more.",
        "catch_up": "When it is first stored, its fires since `start` are overdue, not ignored.",
        "jitter": "Delay each fire by less than this.",
        "first_defined": "From `export`: a new store counts from this, and makes no past fire.",
        "paused": "Define it paused, until someone resumes it.",
        "priority": "Replaces the job's priority for this trigger's runs.",
        "data": "Merged over the job's data, name by name.",
        "description": "Text for people.",
    },
    "calendar": {
        "holidays": 'The holidays of a country, region or market: `"US"`, `"DE-BY"`, `"NYSE"`.',
        "dates": "These days, such as `[2027-01-01]`.",
        "weekdays": 'These days of the week, such as `["sat", "sun"]`.',
        "month_days": "These days of each month, such as `[1, 15]`.",
        "annual": 'These days of each year, as month-day: `["12-25"]`.',
        "between": 'This range of each day, such as `["22:00", "06:00"]`.',
        "cron": "The times that this expression matches.",
        "ics": "The events of an iCalendar file. The path starts at this file's folder.",
        "dialect": "How `cron` is read, if not by its number of fields.",
        "invert": "Allow only what the calendar would have left out.",
        "timezone": "An IANA name. Without it, the trigger's zone.",
    },
    "limit": {
        "max_concurrent": "How many runs of all its jobs may be under way at once.",
        "rate_limit": 'Runs of all its jobs per period, evenly spaced, such as `"100/s"`.',
    },
    "feed": {
        "job": "The key of the job that each message becomes a run of.",
        "max_backlog": "Stop reading while the job has this many due, unstarted runs.",
        "description": "Text for people.",
    },
    "queue": {
        "ahead": "How much of the backlog is sent to the broker before workers are ready for it.",
    },
    "delay": {
        "forward_to": 'The exchange that gets each message when due; `""` is the default one.',
        "description": "Text for people.",
        "tags": "Names by which `tag:NAME` selects the delay's job.",
        "rate_limit": 'Messages forwarded per period, such as `"100/m"`.',
    },
}

TEXT: Schema = {"type": "string"}
TABLE: Schema = {"type": "object"}
FLAG: Schema = {"type": "boolean", "default": False}
TEXTS: Schema = {"type": ["string", "array"], "items": TEXT}
TWO_TIMES: Schema = {"type": "array", "items": TEXT, "minItems": 2, "maxItems": 2}

# The shapes of options that no model reads. One not listed is text, as TOML's dates are to editors.
SHAPES: dict[str, Schema] = {
    "data": TABLE,
    "replies": FLAG,
    "invert": FLAG,
    "job": TEXTS,
    "weekdays": TEXTS,
    "dates": TEXTS,
    "annual": TEXTS,
    # An export has the events in place of the file's path.
    "ics": {"type": ["string", "array"], "items": TABLE},
    "window": TWO_TIMES,
    "between": TWO_TIMES,
    "cron": TEXT | {"maxLength": LONGEST_EXPRESSION},
    "dialect": TEXT | {"enum": list(DIALECTS)},
    "count": {"type": "integer", "minimum": 1, "maximum": MOST_COUNT},
    "month_days": {"type": ["integer", "string", "array"], "items": {"type": "integer"}},
}


def shape_of(option: Option) -> Schema:
    kind = get_origin(option.kind) or option.kind
    if kind is Literal:
        return TEXT | {"enum": list(get_args(option.kind))}
    words = {int: "integer", bool: "boolean", dict: "object", list: "array"}
    shape = dict(TEXTS) if kind is tuple else {"type": words.get(kind, "string")}
    for rule in option.rules:
        if isinstance(rule, Between):
            shape |= {"minimum": rule.least, "maximum": rule.most}
        elif isinstance(rule, Longest):
            shape["maxItems" if kind is tuple else "maxLength"] = rule.length
    return shape


def options_of(model: type[Model]) -> dict[str, Schema]:
    options = {name: SHAPES.get(name, TEXT) for name in model.other_options}
    options |= {name: shape_of(option) for name, option in model.options.items()}
    for name, default in model().to_fields().items():
        if default != ():
            options[name]["default"] = default
    return options


def entry(kind: str, options: dict[str, Schema], one_of: str = "", required: str = "") -> Schema:
    meanings = MEANINGS[kind]
    if unmatched := meanings.keys() ^ options.keys():
        raise SystemExit(f"MEANINGS[{kind!r}] and the model differ in {sorted(unmatched)}")
    schema: Schema = {"type": "object", "additionalProperties": False}
    if required:
        schema["required"] = [required]
    if one_of:
        schema["oneOf"] = [{"required": [name]} for name in one_of.split()]
    described = {name: {"description": text, **options[name]} for name, text in meanings.items()}
    return schema | {"properties": described}


def build_schema() -> Schema:
    publish = options_of(Publish)
    publish["format"]["enum"].remove("forward")  # Only [delays] makes these.
    job = options_of(JobOptions) | {"publish": entry("publish", publish)}
    trigger = options_of(TriggerOptions)
    trigger["calendars"]["maxItems"] = MOST_CALENDARS
    calendar = {name: SHAPES.get(name, TEXT) for name in CALENDAR_FIELDS}
    delay = {name: job.get(name, TEXT) for name in DELAY_OPTIONS}
    limit = entry("limit", options_of(LimitOptions)) | {"minProperties": 1}
    sections = {
        "jobs": ("What to run, by key.", entry("job", job, "handler publish")),
        "triggers": (
            "When to run jobs, by key.",
            entry("trigger", trigger, "cron every calendar_interval rrule at", "job"),
        ),
        "calendars": (
            "Times that triggers leave out, by name.",
            entry(
                "calendar", calendar, "holidays dates weekdays month_days annual between cron ics"
            ),
        ),
        "limits": ("Limits that jobs share, by name.", limit),
        "feeds": (
            "Queues of yours whose messages become runs, by name.",
            entry("feed", options_of(FeedOptions) | {"job": TEXT}) | {"required": ["job"]},
        ),
        "queues": ("Settings of job queues, by name.", entry("queue", options_of(QueueOptions))),
        "delays": (
            "Exchanges whose messages are held until they are due, by name.",
            entry("delay", delay, required="forward_to"),
        ),
    }
    source = "The name by which `apply --prune` knows this file. Without it, its absolute path."
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Dispatcher schedule file",
        "type": "object",
        "additionalProperties": False,
        "properties": {"source": {"description": source, **TEXT}}
        | {"owners": {"description": "From `export`: each source's keys.", "type": "object"}}
        | {
            name: {"description": text, "type": "object", "additionalProperties": each}
            for name, (text, each) in sections.items()
        },
    }


def _values(option: Schema) -> str:
    if "enum" in option:
        return ", ".join(f"`{word}`" for word in option["enum"])
    if "maximum" in option:
        return f"{option['minimum']:,} to {option['maximum']:,}"
    if "maxLength" in option:
        return f"up to {option['maxLength']:,} characters"
    if option["type"] == TEXTS["type"] and "maxItems" in option:
        return f"one, or a list of up to {option['maxItems']:,}"
    words = {"object": "table", "boolean": "`true`, `false`", "array": "list", "string": "text"}
    return words[option["type"]] if isinstance(option["type"], str) else "one, or a list"


def _table(schema: Schema, kind: str) -> str:
    section = schema["properties"]["jobs" if kind == "publish" else f"{kind}s"]
    options = section["additionalProperties"]["properties"]
    if kind == "publish":
        options = options["publish"]["properties"]
    rows = ["| Option | Values | Default | Meaning |", "|---|---|---|---|"]
    for name, option in options.items():
        default = f"`{json.dumps(option['default'])}`" if "default" in option else ""
        values = "date or date-time" if name in ("at", "start", "end") else _values(option)
        values = "text" if name == "ics" else values
        rows.append(f"| `{name}` | {values} | {default} | {option['description']} |")
    return "\n".join(rows)


def generated() -> dict[Path, str]:
    schema, manual = build_schema(), DOCS / "schedule-file.md"
    text = re.sub(
        r"(<!-- generated: (\w+) -->\n)(\|.*\n)*",
        lambda match: f"{match[1]}{_table(schema, match[2])}\n",
        manual.read_text(encoding="utf-8"),
    )
    return {DOCS / "schedule.schema.json": json.dumps(schema, indent=2) + "\n", manual: text}


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content, encoding="utf-8")
