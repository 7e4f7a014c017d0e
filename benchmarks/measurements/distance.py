"""Puts a trial's PostgreSQL databases a millisecond away, behind a proxy on loopback."""

import time
from contextlib import closing
from statistics import median

from tests.faults.proxy import Proxy

# A sleep runs over by about a tenth of a millisecond, and the proxy takes time of its own.
EACH_WAY_SECONDS = 0.0004


class _DelayingProxy(Proxy):
    def _hold(self):
        time.sleep(EACH_WAY_SECONDS)


def far_away(trial, measure, *arguments):
    """Make the measurement, and also give the milliseconds that a round trip took."""
    make, trips = trial.database, []

    def database(*arguments):
        made = make(*arguments)
        made.url = trial.enter_context(closing(_DelayingProxy(made.url))).url
        for _ in range(21):
            began = time.time()
            made.value("SELECT 1")
            trips.append((time.time() - began) * 1000)
        return made

    trial.database = database
    return measure(trial, *arguments) | {"trip": median(trips)}
