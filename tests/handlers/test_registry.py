"""Registering a handler: its name, and what its signature says."""

import decimal
import functools
import subprocess
import sys
from typing import Annotated, Any, Optional

import pytest

from consumers import Context, handler
from dispatcher.common.errors import InvalidInput
from dispatcher.handlers.registry import find_handler, handler_name

RunContext = Context


@pytest.mark.parametrize(
    ("annotation", "name", "expected"),
    [
        (Context, "run", True),
        (Context | None, "run", True),
        (Optional["Context"], "run", True),
        (Annotated[Context, "a note"], "run", True),
        ("Context | None", "run", True),
        ("'Context'", "run", True),
        ("RunContext", "run", True),
        ("not_imported.Context", "run", True),
        (Any, "context", True),
        ("Any", "context", True),
        (Any, "run", False),
        (str, "context", False),
        ("some words", "context", False),
        (list[Context], "context", False),
        (decimal.Context, "context", False),
        ("decimal.Context", "context", False),
    ],
)
def test_only_our_own_context_class_gets_the_context(annotation, name, expected):
    function = {"run": lambda run: None, "context": lambda context: None}[name]
    function.__annotations__ = {name: annotation}
    handler(function, name="annotated")
    assert find_handler("annotated").context_parameter == (name if expected else None)


def first(): ...


def second(): ...


def test_names():
    assert handler(first).function is first
    assert handler_name(first) == f"{__name__}.first"
    assert handler_name(functools.wraps(first)(lambda: None)) == f"{__name__}.first"
    with pytest.raises(InvalidInput, match=r"is taken by .*first"):
        handler(second, name=f"{__name__}.first")
    with pytest.raises(InvalidInput, match="second is not a handler"):
        handler_name(second)


def test_what_cannot_be_a_handler_is_refused():
    def generator():
        yield

    for function, words in [
        (generator, "yields"),
        ("a.name", r"name=\.\.\."),
        (lambda: None, "has no name"),
        (divmod, "by position only"),
    ]:
        with pytest.raises(InvalidInput, match=words):
            handler(function)


def test_a_script_names_its_handlers_as_a_worker_would_and_imports_little(tmp_path):
    script = tmp_path / "billing.py"
    script.write_text(
        "import sys\n"
        "from consumers import handler\n"
        "from dispatcher.handlers import registry\n"
        "@handler\n"
        "def send(): ...\n"
        "print(registry.handler_name(send))\n"
        "heavy = 'pika typer asyncio sqlalchemy sqlite3 pydantic opentelemetry'.split()\n"
        "print([name for name in heavy if name in sys.modules])\n"
    )
    assert subprocess.check_output([sys.executable, script], text=True) == "billing.send\n[]\n"
