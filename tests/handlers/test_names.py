"""No handler takes another's name unnoticed."""

import importlib
import subprocess
import sys
from textwrap import dedent

import pytest

from consumers import handler
from dispatcher import InvalidInput

PRELUDE = """
from consumers import handler

def logged(function):
    def wrapper(**data):
        return function(**data)
    return wrapper

def make(value):
    @handler
    def send():
        return value
    return send

class Mailer:
    def send(self): ...
"""
CLASHES = {
    "functools.wraps": "@handler\n@logged\ndef charge(): ...\n@handler\n@logged\ndef refund(): ...",
    "each instance's method": "handler(Mailer().send)\nhandler(Mailer().send)",
    "give each its own": "made = [make(n) for n in (1, 2)]",
    "defined twice": "@handler(every='1h')\ndef tidy(): ...\n@handler\ndef tidy(): ...",
    "register it once": "def f(): ...\nhandler(f, every='1h')\nhandler(f, every='2h')",
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield load
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


@pytest.mark.parametrize("fix", CLASHES)
def test_a_second_handler_of_one_name_is_refused_at_import(load, fix):
    with pytest.raises(InvalidInput, match=rf"is taken by .*pay\.py, line \d+\).*{fix}"):
        load("pay", PRELUDE + CLASHES[fix])


def test_it_is_refused_across_modules_and_in_a_script(load, tmp_path):
    load("pay", PRELUDE + "make(1)")
    with pytest.raises(InvalidInput, match="is taken by"):
        load("mail", "import pay\npay.make(2)")
    (script := tmp_path / "script.py").write_text(PRELUDE + "make(1)\nmake(2)")
    assert (
        "is taken by"
        in subprocess.run([sys.executable, script], capture_output=True, text=True).stderr
    )


def test_after_a_reload_the_earlier_objects_still_work(load, tmp_path, manual_scheduler):
    module = load("pay", PRELUDE + "send = make(1)\n@handler\ndef tidy(): return 'old'")
    send, tidy = module.send, module.tidy
    load("pay", PRELUDE + "send = make(1)\n\n@handler\ndef tidy(): return 'new'")
    importlib.reload(module)
    assert [send.enqueue().result(), tidy.enqueue().result()] == [1, "new"]


def test_a_notebooks_cell_may_be_run_again(manual_scheduler):
    names = {"__name__": "notebook"}
    exec(PRELUDE, names)
    for n in (1, 2):
        exec(f"@handler\ndef tidy(): return {n}\nsend{n} = make({n})", names)
    assert [names[each].enqueue().result() for each in ("tidy", "send2")] == [2, 2]
    with pytest.raises(InvalidInput, match="has been replaced"):
        names["send1"].enqueue()


def test_a_test_may_reuse_a_name_under_a_runner_that_was_executed_not_imported():
    def test():
        return [handler(lambda: 1, name="again"), handler(lambda: 2, name="again")][-1]

    runner = {"__name__": "__channelexec__", "test": test}
    exec("last = test()", runner)
    assert runner["last"]() == 2


def test_a_test_may_reuse_a_name_but_not_the_handler_that_lost_it(manual_scheduler):
    def make(value):
        def send():
            return value

        return handler(send)

    first = make(1)
    request, second = first.request(), make(2)
    for stale in (first, first.function, request):
        with pytest.raises(InvalidInput, match="has been replaced"):
            manual_scheduler.enqueue(stale)
    assert second.enqueue().result() == 2


def test_a_script_in_a_package_is_named_as_a_worker_in_the_same_folder_would(tmp_path):
    (shop := tmp_path / "shop").mkdir()
    source = """
        from consumers import handler
        @handler
        def charge(): ...
        print(charge.name, end="")
    """
    (shop / "jobs.py").write_text(dedent(source))

    def name(folder, script):
        return subprocess.check_output([sys.executable, script], cwd=folder, text=True)

    assert name(tmp_path, "shop/jobs.py") == "jobs.charge"
    (shop / "__init__.py").touch()
    assert name(tmp_path, "shop/jobs.py") == "shop.jobs.charge"
    assert name(shop, "jobs.py") == "jobs.charge"
