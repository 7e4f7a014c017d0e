import doctest
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs" / "schedules.md"


def test_the_manuals_python_example_gives_what_it_shows():
    result = doctest.testfile(str(MANUAL), module_relative=False, encoding="utf-8")
    assert result.attempted > 0
    assert result.failed == 0
