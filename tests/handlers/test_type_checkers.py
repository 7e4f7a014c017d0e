"""mypy and pyright catch each planted mistake in a user's code, and object to nothing else."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

USER_CODE = """
from collections.abc import Callable
from decimal import Decimal
from typing import Any, assert_type
from uuid import UUID

import dispatcher
from consumers import Context, Handler, Retry, handler
from dispatcher import Run, RunRequest

@handler
def plain(order: UUID, total: Decimal = Decimal(0)) -> int:
    return 1

@handler(retries=5, backoff="30s", queue="mail", overlap="wait")
def with_context(ctx: Context, order: UUID, extra: dict[str, Any] | None = None) -> str:
    ctx.enqueue(plain.request(order))
    ctx.enqueue(plain.request("order"))  # wrong
    raise Retry(after=8)

@handler(cron="30 2 * * *", timezone="Europe/Berlin")
async def awaited(order: UUID) -> bytes:
    return b""

@handler
async def awaited_with_context(context: Context, order: UUID, extra: Any = None) -> dict[str, Any]:
    return {}

@handler
def nothing() -> None: ...

@handler
def loose(first: Any, second: int) -> int:
    return second

@handler
def untyped_context(context, order: UUID) -> int:  # type: ignore[no-untyped-def]
    return 1

@handler(retrys=3)  # wrong
def misspelt_option() -> None: ...

@handler(overlap="wiat")  # wrong
def misspelt_policy() -> None: ...

async def main(order: UUID, context: Context) -> None:
    scheduler = dispatcher.configure("memory")
    assert_type(plain.enqueue(order), Run[int])
    assert_type(plain.using(after="2h").using(key="k").enqueue(order=order).result(), int)
    assert_type(with_context.enqueue(order), Run[str])
    assert_type(awaited.request(order), RunRequest[bytes])
    assert_type(await (await awaited.aenqueue(order)).aresult(), bytes)
    assert_type(awaited_with_context.enqueue(order), Run[dict[str, Any]])
    assert_type(nothing.enqueue(), Run[None])
    assert_type(scheduler.enqueue(plain.request(order)), Run[int])
    assert_type(scheduler.enqueue_many([plain.request(order)]), list[Run[int]])
    assert_type(plain(order), int)
    assert_type(with_context(context, order), str)
    assert_type(await awaited(order), bytes)
    assert_type(await awaited_with_context(context=context, order=order), dict[str, Any])
    loose.enqueue("anything", 2)
    untyped_context.enqueue(order)
    assert_type(with_context(ctx=context, order=order), str)
    loose.enqueue(first="anything", second=2)
    scheduler.enqueue(plain, {"order": order})
    scheduler.add_job("key", with_context, retries=1)
    stored: Handler[[UUID], bytes] = awaited
    function: Callable[[UUID], int] = plain

    plain.enqueue("order")  # wrong
    plain.enqueue()  # wrong
    plain.enqueue(order, totl=Decimal(1))  # wrong
    plain("order")  # wrong
    with_context.enqueue(context, order)  # wrong
    with_context.request(order=1)  # wrong
    with_context(order)  # wrong
    awaited.using(key="k").enqueue(1)  # wrong
    await awaited.aenqueue()  # wrong
    awaited_with_context.enqueue(order, unknown=1)  # wrong
    awaited_with_context.enqueue()  # wrong
    nothing.enqueue(1)  # wrong
    text: str = plain.enqueue(order).result()  # wrong
    number: int = await awaited.enqueue(order).aresult()  # wrong
    plain.using(aftre="2h")  # wrong
    plain.using(on_duplicate="kepe")  # wrong
    plain.enqeue(order)  # wrong
    dispatcher.configure(dbs="memory")  # wrong
    scheduler.runs(state="faild")  # wrong
"""


def by_mypy(file):
    command = [
        "mypy",
        "--strict",
        "--follow-imports=silent",
        "--cache-dir",
        ROOT / ".mypy_cache/user",
    ]
    output = run(*command, file)
    return output, {int(line) for line in re.findall(r"user\.py:(\d+): error", output)}


def by_pyright(file):
    output = run("pyright", "--outputjson", "--pythonpath", sys.executable, file)
    found = json.loads(output)["generalDiagnostics"]
    errors = [each for each in found if each["severity"] == "error"]
    return output, {each["range"]["start"]["line"] + 1 for each in errors}


def run(*command):
    folder = command[-1].parent
    done = subprocess.run(
        [sys.executable, "-m", *command], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(600)
@pytest.mark.parametrize("check", [by_mypy, by_pyright])
def test_each_planted_mistake_is_caught(check, tmp_path, monkeypatch):
    # Otherwise the package that runs pyright asks its index for a newer version.
    monkeypatch.setenv("PYRIGHT_PYTHON_IGNORE_WARNINGS", "1")
    (file := tmp_path / "user.py").write_text(USER_CODE)
    lines = enumerate(USER_CODE.splitlines(), 1)
    planted = {number for number, line in lines if line.endswith("# wrong")}

    output, found = check(file)

    assert found == planted, output
