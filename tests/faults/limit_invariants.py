"""What holds for lanes, a shared limit and batches after any fault, by the handlers' own files."""

from collections import defaultdict
from itertools import pairwise

from tests.faults.load import IN_LANES, MEMBERS, SHARED_PLACES


def check_limits(evidence):
    calls = [call for call in evidence.calls if call.job in IN_LANES]
    bound = [call for call in calls if not evidence.was_cut_off(call)]
    no_more_than(SHARED_PLACES, bound, "the shared limit")
    for lane, of_lane in grouped(bound, lambda call: (call.job, call.tenant)).items():
        no_more_than(1, of_lane, f"the limit of the lane {lane}")
        for pair in pairwise(of_lane) if lane[0] == "ordered" else ():
            first, second = ((call.batch, call.member) for call in pair)
            assert first <= second, f"the lane {lane} ran out of order: {pair}"
    each_batch_is_followed_once(evidence, calls)


def no_more_than(places, calls, name):
    under_way = []
    for call in calls:
        under_way = [*(each for each in under_way if each.last_seen > call.began), call]
        assert len(under_way) <= places, f"{name} was exceeded: {under_way}"


def each_batch_is_followed_once(evidence, member_calls):
    members = grouped(member_calls, lambda call: call.batch)
    thens = grouped([call for call in evidence.calls if call.job == "then"], lambda c: c.batch)
    assert thens.keys() == members.keys() >= evidence.load.batches != set(), "a batch has no end"
    assert len(evidence.of("then")) == len(thens), "a batch has two runs of its `then`"
    for batch, calls in thens.items():
        for then in calls:
            done = {c.member for c in members[batch] if c.ended and c.last_seen <= then.began}
            assert len(done) == len(MEMBERS), f"`then` began after only {done}: {then}"
            assert then.found == len(MEMBERS), f"`then` was given the wrong count: {then}"


def grouped(calls, key):
    groups = defaultdict(list)
    for call in calls:
        groups[key(call)].append(call)
    return groups
