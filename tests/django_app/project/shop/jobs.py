import logging

from django.db import transaction

from consumers import handler
from shop.models import Note


@handler
def note(text: str) -> int:
    logging.getLogger("shop").info("noting %s", text)
    Note.objects.create(text=text)
    return Note.objects.count()


@handler
async def note_async(text: str) -> int:
    await Note.objects.acreate(text=text)
    return await Note.objects.acount()


@transaction.atomic
@handler
def atomic_above() -> None:
    _write_and_fail("above")


@handler
@transaction.atomic
def atomic_below() -> None:
    _write_and_fail("below")


@handler
def not_atomic() -> None:
    _write_and_fail("neither")


@handler
def leave_a_transaction_open() -> None:
    transaction.atomic().__enter__()
    Note.objects.create(text="never committed")


def _write_and_fail(text):
    Note.objects.create(text=text)
    note.enqueue(f"after {text}")
    raise RuntimeError(text)
