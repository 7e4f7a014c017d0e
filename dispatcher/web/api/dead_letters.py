"""API routes for messages that could not be used."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, cast

from fastapi import APIRouter, Path, Query, Request
from pydantic import Field

from dispatcher.common.masking import refuse_masked
from dispatcher.operations.dead_letters import DeadLetter
from dispatcher.web.api.requests import MOST_RUNS, Body
from dispatcher.web.api.responses import After, Json, Limit, Page
from dispatcher.web.dependencies import TheScheduler
from dispatcher.web.rights import Refusal, caller_of, needs

router = APIRouter(tags=["dead letters"])


class Chosen(Body):
    """Give `ids`, `queue` or `all`."""

    ids: list[str] = Field(default=[], max_length=MOST_RUNS, description="The letters' ids.")
    queue: str | None = Field(None, description="Every letter of this queue.", examples=["orders"])
    all: bool = Field(False, description="Every letter of every queue.")
    dry_run: bool = Field(False, description="Only count them.", examples=[True])

    @property
    def options(self) -> dict[str, Any]:
        return {"queue": self.queue, "all": self.all, "dry_run": self.dry_run}


class Replay(Chosen):
    """Give `ids`, `queue` or `all`. Only an admin may give `body` or `headers`."""

    body: Annotated[str | None, Field(description="New text for a single letter.")] = None
    headers: Annotated[
        dict[str, Any] | None, Field(description="Headers to set. Null removes one.")
    ] = None


@dataclass
class Count:
    count: int


@router.get("/dead-letters", response_model=Page[DeadLetter])
@needs("read")
def list_dead_letters(
    scheduler: TheScheduler,
    queue: Annotated[str | None, Query(description="Only the letters of this queue.")] = None,
    after: After = None,
    limit: Limit = 100,
) -> Json:
    """Dead letters, newest first and without their content."""
    found = scheduler.dead_letters(queue, after=after, limit=limit + 1)
    return Json(Page.of(found, limit, lambda letter: letter.id))


@router.get("/dead-letters/{id}", response_model=DeadLetter)
@needs("read")
def get_dead_letter(
    scheduler: TheScheduler,
    id: Annotated[str, Path(description="The letter's id.", examples=["LETTER_ID"])],
) -> Json:
    """One letter. Its body is text, with a backslash escape for each byte that is not UTF-8."""
    letter = scheduler.get_dead_letter(id)
    # As Base64, a secret in it would escape the masking.
    return Json(replace(letter, body=cast(bytes, letter.text)))


@router.post("/dead-letters/replay", response_model=Count)
@needs("operate")
def replay_dead_letters(scheduler: TheScheduler, request: Request, body: Replay) -> Json:
    """Have a scheduler send letters to their queues again."""
    # A job message names its handler, so whoever writes one can run any handler.
    if (body.body is not None or body.headers) and not caller_of(request).may("define"):
        raise Refusal(403, "mending a letter needs the role admin")
    refuse_masked(dict(body))
    content = None if body.body is None else body.body.encode(errors="surrogatepass")
    options: dict[str, Any] = body.options | {"body": content, "headers": body.headers}
    return Json(Count(scheduler.replay_dead_letters(*body.ids, **options)))


@router.post("/dead-letters/purge", response_model=Count)
@needs("operate")
def purge_dead_letters(scheduler: TheScheduler, body: Chosen) -> Json:
    """Delete letters for good."""
    return Json(Count(scheduler.purge_dead_letters(*body.ids, **body.options)))
