"""The cases: what work is done, at what size, beside whom, and against which target.

A case takes a `Lab` and yields `Row`s. Its name and its docstring are shown by `--help`.
"""

from benchmarks.cases import defining, everyday, firing, limits, running

ON_POSTGRES_ONLY = (
    everyday.calls,
    everyday.latency,
    everyday.noops,
    everyday.callers,
    everyday.distant,
    everyday.entrances,
    everyday.imports,
    everyday.feed,
    limits.lanes,
    limits.tenants,
    limits.limited,
    limits.batch,
    running.writes,
    running.snapshot,
)
ON_EITHER_STORE = (
    firing.burst,
    firing.publish,
    firing.varied,
    firing.bare,
    firing.results,
    firing.lateness,
    firing.startup,
    firing.growth,
    running.coroutines,
    running.workers,
    running.idle,
    running.typed,
    running.backlog,
    defining.apply,
    defining.export,
    defining.rename,
)
CASES = {case.__name__: case for case in (*ON_POSTGRES_ONLY, *ON_EITHER_STORE)}
