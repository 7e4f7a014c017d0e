"""Merges a job's layers of options: those that are stated for its key, over its decorator's."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from dispatcher.common.models import about
from dispatcher.common.values import EMPTY_MAP, pack, unpack
from dispatcher.definitions.job import JobDefinition, JobOptions, OptionOrigin


def job_from_layers(
    key: str, layers: Mapping[OptionOrigin, Mapping[str, Any]], data: bytes = EMPTY_MAP
) -> JobDefinition:
    """A later layer wins. A declared option that conflicts with stated ones is left out."""
    # A job that nobody states runs the handler that it is named after.
    packed = pack(dict(layers))
    with about(f"job {key!r}"):
        options, packed = _merge(packed, None if is_stated(packed) else key)
    return JobDefinition(key, options, data, packed)


@lru_cache(maxsize=4096)
def _merge(packed: bytes, handler: str | None) -> tuple[JobOptions, bytes]:
    layers = unpack(packed)
    declared = layers.pop("decorator", {})
    own = {"handler": handler} | {k: v for layer in layers.values() for k, v in layer.items()}
    used = JobOptions.valid_with(own, {k: v for k, v in declared.items() if k not in own})
    return JobOptions.parse(own | used), pack({"decorator": used, **layers} if used else layers)


def with_declared(job: JobDefinition, declared: bytes) -> JobDefinition:
    """Replace the job's lowest layer with these options of its handler's decorator."""
    layers = unpack(job.layers)
    if declared == EMPTY_MAP and "decorator" not in layers:
        return job
    options = unpack(declared)
    if job.key != job.options.handler:
        # Only the handler's own job is named after it.
        options.pop("renamed_from", None)
    return job_from_layers(job.key, layers | {"decorator": options}, job.data)


def scheduled_over(stored: JobDefinition, job: JobDefinition) -> JobDefinition:
    """Lay what `schedule` states over what a file or `add_job` has stated for the same handler."""
    below = {k: v for k, v in unpack(stored.layers).items() if k != "schedule"}
    if stored.options.handler != job.options.handler:
        return job
    merged = job_from_layers(job.key, below | unpack(job.layers))
    # Any other data was put on the job by the first release's `schedule`.
    return replace(merged, data=stored.data) if below.keys() - {"decorator"} else merged


@lru_cache(maxsize=4096)
def is_stated(layers: bytes) -> bool:
    return bool(unpack(layers).keys() - {"decorator"})


@lru_cache(maxsize=4096)
def how_stated(layers: bytes) -> str | None:
    """Return "options" if it has any of its own, "key" if only its key is stated, or None."""
    own = {k: v for k, v in unpack(layers).items() if k != "decorator"}
    if any(layer.keys() - {"handler", "description"} for layer in own.values()):
        return "options"
    return "key" if own.keys() - {"schedule"} else None


def origins_of(layers: bytes) -> dict[str, OptionOrigin]:
    """Say where each option that is set came from."""
    found = {name: origin for origin, layer in unpack(layers).items() for name in layer}
    return {name: origin for name, origin in found.items() if name not in ("handler", "publish")}
