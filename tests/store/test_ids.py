import shutil
from uuid import UUID

from dispatcher import Every
from dispatcher.store.ids import instant_id
from dispatcher.testing import ManualScheduler
from tests.support.run_history import at


def test_a_restored_store_sends_an_instant_again_under_the_same_id(tmp_path):
    original, copy, other = (tmp_path / name for name in ("original", "copy", "other"))
    for path in (original, other):
        with ManualScheduler(path) as scheduler:
            scheduler.add_job("daily", publish={"routing_key": "theirs"})
            scheduler.add_trigger("daily", "daily", Every("1d"))
    shutil.copy(original, copy)
    ids = []
    for path in (original, copy, other):
        with ManualScheduler(path) as scheduler:
            scheduler.advance("1d")
            scheduler.backfill("daily", at("1d"), at("1d"))
            scheduler.run_due()
            ids.append([message.properties["message_id"] for message in scheduler.published])
    assert ids[0][0] == ids[1][0]
    assert len({each for pair in ids for each in pair}) == 5


def test_an_instants_id_is_a_uuid_that_sorts_by_time_and_names_its_trigger_and_job():
    ids = [instant_id("s", t, j, n) for n in range(0, 5000, 7) for t, j in ("ab", "ba", "aa")]
    assert len(set(ids)) == len(ids)
    assert ids[::3] == sorted(ids[::3])
    assert {(UUID(each).version, str(UUID(each)) == each) for each in ids} == {(7, True)}
