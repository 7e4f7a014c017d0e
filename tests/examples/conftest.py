import importlib.util
import shutil
from pathlib import Path

import pytest

from tests.cli.conftest import spawn  # noqa: F401

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(tmp_path, monkeypatch):
    """Copy an example, go into the copy and, if a module is named, import it from there."""

    def enter(name, module=None):
        monkeypatch.chdir(shutil.copytree(EXAMPLES / name, tmp_path / name))
        if module is None:
            return None
        # Not left in sys.modules: several examples have a module called "jobs".
        spec = importlib.util.spec_from_file_location(module, f"{module}.py")
        loaded = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(loaded)
        return loaded

    return enter
