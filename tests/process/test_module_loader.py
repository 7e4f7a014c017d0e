import sys
from pathlib import Path

import pytest

from dispatcher.common.errors import InvalidInput
from dispatcher.handlers.registry import handler_names
from dispatcher.process.module_loader import load_modules

HANDLER = "from consumers import handler\n@handler\ndef send(): ...\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def write(name, text=HANDLER):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    yield write
    for name in [name for name in sys.modules if name.startswith("shop")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    "spelling", ["shop.mail", "shop/mail.py", "./shop/mail.py", "shop/mail", "{}/shop/mail.py"]
)
def test_every_spelling_gives_the_same_names(write, tmp_path, spelling):
    write("shop/mail.py")
    load_modules([spelling.format(tmp_path)])
    assert "shop.mail.send" in handler_names()


@pytest.mark.parametrize(
    ("file", "text", "given", "words"),
    [
        ("shop_jobs.py", "", "shop_job", "did you mean 'shop_jobs'"),
        ("shop.py", "\nimport absent_library", "shop", "shop.py, line 2: .*'absent_library'"),
        ("shop.py", "def f(:", "shop", r"SyntaxError.*shop.py, line 1"),
        ("shop.py", "raise SystemExit(0)", "shop", "SystemExit"),
        ("shop.py", "", "../shop.py", "outside the current folder"),
        ("shop.py", "", "shop:app", "is not a module"),
        ("consumers.py", "", "consumers", "your module 'consumers' has the same name"),
        ("consumers/orders.py", "", "consumers.orders", "your module 'consumers'"),
        ("dispatcher.py", "", "shop", "your module 'dispatcher' has the same name"),
        ("email.py", "", "email", "one of Python's own"),
    ],
)
def test_a_module_that_cannot_load_says_why(write, file, text, given, words):
    write(file, text)
    with pytest.raises(InvalidInput, match=words):
        load_modules([given])


def test_importing_from_a_plain_folder_with_our_name_names_the_clash(write):
    write("consumers/orders.py", "")
    write("shop.py", "import consumers.orders")
    with pytest.raises(InvalidInput, match="your module 'consumers' has the same name"):
        load_modules(["shop"])


def test_a_failure_points_at_the_users_line_even_in_our_checkout(write, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    with pytest.raises(InvalidInput, match=r"fails_inside_consumers\.py, line 5: .*'neither'"):
        load_modules(["tests.process.fails_inside_consumers"])
