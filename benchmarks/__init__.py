"""Dispatcher beside its peers, on the same work in the same run. Start with `scripts/benchmark`.

A case in `cases/` picks the sizes and the targets. It has the `Lab` run Dispatcher's side, from
`measurements/`, in turns with the same work from `peers/`. Each turn gets a fresh `Trial`.

`pages/` and `next_fire.py` are programs of their own.
"""
