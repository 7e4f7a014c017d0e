"""A link goes silent without closing."""

from tests.faults import faults
from tests.faults.rig import Rig
from tests.faults.trial import others_take_over, run_trial
from tests.support.servers import PrivatePostgres, PrivateRabbit


def test_a_scheduler_that_cannot_reach_the_store_leaves_the_reports_to_another():
    with (
        PrivateRabbit() as rabbit,
        PrivatePostgres() as postgres,
        Rig(rabbit, postgres, proxied=True) as rig,
    ):
        run_trial(rig, faults.scheduler_cut_from_postgres, until=others_take_over, nodes=(2, 1))
