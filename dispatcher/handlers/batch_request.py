"""Checks the requests of a batch, wherever it is made, and converts them for the store or wire."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.handlers.request import RunRequest, pack_request
from dispatcher.protocol.messages import Packed, PackedBatch, PackedRequest
from dispatcher.protocol.requests import check_batch_bytes, refuse_key


def pack_batch(
    requests: Iterable[RunRequest[Any]],
    then: RunRequest[Any] | None,
    trace: Packed | None,
    most: int,
) -> PackedBatch:
    if isinstance(requests, Mapping | str | bytes) or not isinstance(requests, Iterable):
        raise InvalidInput(
            f"requests is {short_repr(requests)}; give a list, made with HANDLER.request(...)"
        )
    batch, size = PackedBatch([], None if then is None else _pack(then, "then", trace)), 0
    for index, request in enumerate(islice(requests, most + 1)):
        if index == most:
            raise InvalidInput(
                f"the batch has over {most:,} members; give each member a share of the work, "
                "or let `then` make the next batch"
            )
        batch.members.append(packed := _pack(request, f"member {index}", trace))
        check_batch_bytes(size := size + len(packed.data) + len(packed.meta or b""))
    return batch


def _pack(request: object, name: str, trace: Packed | None) -> PackedRequest:
    if not isinstance(request, RunRequest):
        nested = "batches don't nest, so " * (hasattr(request, "then") or type(request) is list)
        raise InvalidInput(
            f"{name} of the batch is {short_repr(request)}; "
            f"{nested}give HANDLER.request(...), or RunRequest(data, job=...)"
        )
    try:
        packed = pack_request(request, None, trace)
        if packed.key is not None or packed.unique_for or packed.on_duplicate:
            raise refuse_key(packed.job)
    except InvalidInput as error:
        raise InvalidInput(f"{name} of the batch: {error}") from None
    return packed
