from django.db import transaction
from django.http import HttpResponse
from django.urls import path
from shop import elsewhere, jobs  # noqa: F401


def plain(request, text):
    jobs.note.enqueue(text)
    if text == "bad":
        raise RuntimeError(text)
    return HttpResponse()


@transaction.non_atomic_requests
async def awaiting(request, text):
    await jobs.note.aenqueue(text)
    return HttpResponse()


urlpatterns = [path("plain/<text>", plain), path("async/<text>", awaiting)]
