"""A dotted key of thousands of parts is refused before tomllib spends gigabytes on it."""

import tomllib

import pytest

from dispatcher import InvalidInput
from dispatcher.definitions.read_file import MOST_KEY_PARTS, refuse_long_keys
from dispatcher.definitions.schedule_file import Definitions

TEXTS = """\
# {dots} "
a = "{dots} \\" {dots}"
b = '{dots} \\'
c = \"""
{dots} = 1 "" \\\"""
\"\"\"\"
d = '''
{dots} = 1 ''
''''
e = [1.5, 2027-01-01T00:00:00.5Z, "", '']
""".format(dots="x." * 100 + "x")


@pytest.mark.parametrize("line", ["{} = 1", "[{}]", "[[ {} ]]", "f = [{{g = 1, {} = 1}}]"])
@pytest.mark.parametrize("key", ["k.", '"k.\\"" . ', "'#'\t."])
def test_a_long_key_is_refused_wherever_it_stands(line, key):
    longest = TEXTS + line.format(key * (MOST_KEY_PARTS - 1) + "k")
    assert tomllib.loads(longest)
    refuse_long_keys(longest)
    for parts in (MOST_KEY_PARTS, 20_000):
        with pytest.raises(InvalidInput, match="line 11 has a key of more than 32 dotted parts"):
            refuse_long_keys(TEXTS + line.format(key * parts + "k"))


def test_the_schedule_file_is_checked(tmp_path):
    (file := tmp_path / "schedule.toml").write_text("k." * 20_000 + "k = 1")
    with pytest.raises(InvalidInput, match=r"schedule\.toml: line 1 has a key of more than 32"):
        Definitions.read(file)
