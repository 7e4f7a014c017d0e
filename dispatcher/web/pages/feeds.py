"""Pages about feeds and dead letters, and what their buttons do."""

from fastapi import APIRouter, Request, Response

from dispatcher.diagnosis.outside_checks import DEAD_LETTER_CAP
from dispatcher.operations.dead_letters import chosen_ids
from dispatcher.store import dead_letters
from dispatcher.web.api.responses import Page
from dispatcher.web.dependencies import TheScheduler
from dispatcher.web.pages import forms
from dispatcher.web.pages.forms import Form
from dispatcher.web.pages.notices import go_to
from dispatcher.web.pages.rendering import PAGE_SIZE, page
from dispatcher.web.pages.wording import counted
from dispatcher.web.rights import needs

router = APIRouter()


@router.get("/feeds")
@needs("read")
def listing(
    request: Request, scheduler: TheScheduler, queue: str = "", after: str = ""
) -> Response:
    found = scheduler.dead_letters(queue or None, after=after or None, limit=PAGE_SIZE + 1)
    with scheduler.store.read() as tx:
        counts = {
            name: count for name, count, _ in dead_letters.count_by_queue(tx, DEAD_LETTER_CAP)
        }
    letters = Page.of(found, PAGE_SIZE, lambda letter: letter.id)
    shown = {"letters": letters, "counts": counts, "queue": queue, "after": after}
    return page(request, "feeds.html", True, feeds=scheduler.feeds(), cap=DEAD_LETTER_CAP, **shown)


@router.get("/dead-letters/{letter_id}")
@needs("read")
def letter(request: Request, scheduler: TheScheduler, letter_id: str) -> Response:
    return page(request, "letter.html", live=False, letter=scheduler.get_dead_letter(letter_id))


@router.get("/ask/letters")
@needs("operate")
def ask(request: Request, scheduler: TheScheduler, queue: str, purge: bool = False) -> Response:
    with scheduler.store.read() as tx:
        ids = [each for some in chosen_ids(tx, (), queue, False) for each in some][: forms.MOST_IDS]
    action, effect = ("purge", "deleted for good") if purge else ("replay", "sent to it again")
    return forms.question(
        request,
        f"{action.capitalize()} {counted(len(ids), 'dead letter')}",
        action,
        {"ids": " ".join(ids), "back": "/feeds"} if ids else None,
        [f"These are the dead letters of queue {queue}. They will be {effect}."],
        back="/feeds",
    )


@router.post("/do/replay")
@needs("operate")
def replay(request: Request, scheduler: TheScheduler, form: Form) -> Response:
    letters = _act(scheduler, form, "replayed")
    return go_to(request, "/feeds", f"A scheduler will send {letters} again.")


@router.post("/do/purge")
@needs("operate")
def purge(request: Request, scheduler: TheScheduler, form: Form) -> Response:
    return go_to(request, "/feeds", f"Purged {_act(scheduler, form, 'purged')}.")


def _act(scheduler: TheScheduler, form: Form, action: str) -> str:
    with scheduler.store.read() as tx:
        # Someone else may have dealt with some since the page was made.
        rows = dead_letters.some(tx, forms.chosen_ids(form, "dead letter"))
    act = scheduler.purge_dead_letters if action == "purged" else scheduler.replay_dead_letters
    for queue in sorted({row.queue for row in rows}):
        count = act(*(row.id for row in rows if row.queue == queue))
        forms.record(scheduler.store, "dead_letters", queue, action, counted(count, "letter"))
    return counted(len(rows), "dead letter")
