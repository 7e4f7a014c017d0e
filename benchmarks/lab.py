"""What a whole run shares: the servers, the filled stores, and the taking of turns."""

import sys
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from functools import cached_property

from benchmarks.databases import SQLITE, Postgres, Sqlite
from benchmarks.trial import Trial
from tests.support.scratch import Scratch
from tests.support.servers import PrivatePostgres, PrivateRabbit

REPEATS = 3


class Lab(ExitStack):
    def __init__(self, stores, scale, repeat, with_peers):
        super().__init__()
        self.stores = stores
        self._scale = scale
        self._repeat = repeat
        self._with_peers = with_peers
        self._templates = {}

    @cached_property
    def folder(self):
        return self.enter_context(closing(Scratch("benchmark"))).folder

    @cached_property
    def rabbit(self):
        return self.enter_context(PrivateRabbit())

    @cached_property
    def postgres(self):
        return self.enter_context(PrivatePostgres())

    def scaled(self, count, least=1):
        return max(least, round(count * self._scale))

    def database(self, store, template=None):
        if store == SQLITE:
            return Sqlite(self.folder, template)
        return Postgres(self.postgres.url, template)

    def template(self, store, fill, *arguments):
        """A database that `fill` has filled, once for the whole run."""
        key = store, fill, arguments
        if key not in self._templates:
            database = self.database(store)
            fill(database, *arguments)
            self._templates[key] = database
        return self._templates[key]

    def take_turns(self, ours, peers=None, once=()):
        """Run each measurement in turn, round after round. Return samples[name][figure].

        A measurement is a function of a `Trial`, then its other arguments. Those named in `once`
        are slow, and are repeated only if a number of repeats was asked for.
        """
        entries = ours | (peers if peers and self._with_peers else {})
        samples = defaultdict(lambda: defaultdict(list))
        for turn in range(self._repeat or REPEATS):
            for name, (measure, *arguments) in entries.items():
                if turn and name in once and not self._repeat:
                    continue
                began = time.monotonic()
                with Trial(self) as trial:
                    figures = measure(trial, *arguments)
                for figure, value in figures.items():
                    samples[name][figure].append(value)
                shown = ", ".join(f"{figure} {value:.5g}" for figure, value in figures.items())
                print(f"  {name}: {shown} [{time.monotonic() - began:.0f} s]", file=sys.stderr)
        return samples
