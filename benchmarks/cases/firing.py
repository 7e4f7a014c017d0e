"""The cases for firing triggers: in bursts, at a steady pace, and from a large store."""

from statistics import median

from benchmarks import fillings
from benchmarks.databases import POSTGRES
from benchmarks.measurements import ours
from benchmarks.peers import apscheduler_peer, pika_peer, quartz_peer
from benchmarks.report import US, Row

BURST = 10_000
MILLION = 1_000_000
STEADY_FIRES = 350
STEADY_GAP = 0.02
MEGABYTES = 120
# With no worker to make room, a queue's window would hold back all but a few runs.
NO_WINDOW = '`ahead = "all"`'


def burst(lab, expressions=1):
    """Cron triggers due at once, with one expression, until the broker has confirmed them all."""
    count = lab.scaled(BURST)
    for store in lab.stores:
        peers = {"APScheduler": (apscheduler_peer.burst, store, count, expressions)}
        if store == POSTGRES:
            peers["Quartz"] = (quartz_peer.burst, count, expressions)
        got = lab.take_turns({US: (ours.burst, store, count, expressions)}, peers, once=peers)
        variety = f", {expressions:,} expressions" if expressions > 1 else ""
        work = f"{count:,} triggers due at once{variety}, {NO_WINDOW}, {store}"
        for peer in peers:
            target = 25 if peer == "APScheduler" and not variety else 8
            headline = None if variety else f"Firing a burst, {store}"
            yield Row(
                work,
                "/s",
                got[US]["rate"],
                peer,
                got[peer]["rate"],
                at_least=target,
                headline=headline,
            )
        yield Row(f"{work}: commits per fire", "", got[US]["commits"])
        yield Row(f"{work}: peak memory", " MB", got[US]["memory"], at_most=MEGABYTES)


def varied(lab):
    """The same burst with 1,000 different expressions."""
    return burst(lab, min(1000, lab.scaled(BURST)))


def bare(lab):
    """The burst as a share of pika's bare pipelined publishing."""
    count = lab.scaled(BURST)
    got = lab.take_turns(
        {store: (ours.burst, store, count, 1) for store in lab.stores},
        {"pika": (pika_peer.burst, count)},
    )
    for store in lab.stores:
        work = f"{count:,} triggers due at once, {NO_WINDOW}, {store}"
        yield Row(work, "/s", got[store]["rate"], "bare pika", got["pika"]["rate"], at_least=0.5)


def publish(lab):
    """The burst for a job that publishes 200 bytes of JSON, and more from each trigger."""
    count, peer = lab.scaled(BURST), "APScheduler"
    for store in lab.stores:
        got = lab.take_turns(
            {US: (ours.publishing_burst, store, count)},
            {peer: (apscheduler_peer.burst, store, count, 1, "publish_json")},
            once=[peer],
        )
        work = f"{count:,} triggers of a `publish` job due at once, with data, {store}"
        yield Row(work, "/s", got[US]["rate"], peer, got[peer]["rate"], at_least=18)


def results(lab):
    """A burst of fires, until every result is stored."""
    count, peer = lab.scaled(BURST), "APScheduler + Celery"
    for store in lab.stores:
        got = lab.take_turns(
            {US: (ours.results, store, count)},
            {peer: (apscheduler_peer.feeding_celery, store, count)},
            once=[peer],
        )
        work, headline = f"{count:,} fires to stored results, {store}", f"Fire to result, {store}"
        yield Row(
            work, "/s", got[US]["rate"], peer, got[peer]["rate"], at_least=3, headline=headline
        )


def lateness(lab):
    """Lateness at 50 fires a second: we store a million more triggers, the peers no more."""
    count, stored = _steady_fires(lab), lab.scaled(MILLION)
    for store in lab.stores:
        peers = {"APScheduler": (apscheduler_peer.lateness, store, count, STEADY_GAP)}
        if store == POSTGRES:
            peers["Quartz"] = (quartz_peer.lateness, count, STEADY_GAP)
        entry = {US: (ours.lateness, store, count, STEADY_GAP, stored)}
        got = lab.take_turns(entry, peers, once=[US, *peers])
        for figure, name in (("median", "median"), ("p99", "99th percentile")):
            _, best = min((median(got[peer][figure] or [0]), peer) for peer in peers)
            work = f"Lateness with {stored:,} triggers stored, {NO_WINDOW}, {store}: {name}"
            yield Row(work, " ms", got[US][figure], best, got[best][figure], at_most=2)


def startup(lab):
    """Time to the first fire, and memory, with 100,000 triggers stored and with a million."""
    for store in lab.stores:
        sizes = {f"{size:,} triggers": size for size in map(lab.scaled, (100_000, MILLION))}
        entries = {name: (ours.startup, store, _steady_fires(lab), n) for name, n in sizes.items()}
        for name, got in lab.take_turns(entries, once=entries).items():
            setting = f"with {name}, {NO_WINDOW}, {store}"
            yield Row(f"Start-up {setting}", " s", got["seconds"], at_most=2)
            yield Row(f"Peak memory {setting}", " MB", got["memory"], at_most=MEGABYTES)


def _steady_fires(lab):
    # The same in both cases, so that they share one filled store.
    return lab.scaled(STEADY_FIRES, least=50)


def growth(lab):
    """A burst ten times the size; and one beside finished, delayed or waiting runs."""
    count, many, some = lab.scaled(BURST), lab.scaled(MILLION), lab.scaled(100_000)
    variants = {
        "ten times the size": (12, count * 10, 1),
        f"beside {many:,} finished runs": (1.2, count, many, fillings.beside_finished),
        f"beside {many:,} delayed runs": (1.2, count, many, fillings.beside_delayed),
        f"beside {some:,} runs behind a limit": (1.2, count, some, fillings.beside_waiting),
    }
    for store in lab.stores:
        entries = {name: (ours.burst, store, *rest) for name, (_, *rest) in variants.items()}
        got = lab.take_turns({"plain": (ours.burst, store, count, 1)} | entries, once=entries)
        for name, (most, *_) in variants.items():
            seconds, plain = got[name]["seconds"], got["plain"]["seconds"]
            work = f"Burst {name}, {NO_WINDOW}, {store}"
            yield Row(work, " s", seconds, "plain burst", plain, at_most=most)
