"""The dashboard: pages rendered on the server, and the forms that act from them."""

from fastapi import APIRouter

from dispatcher.web.pages import (
    batches,
    bulk,
    failures,
    feeds,
    finding,
    jobs,
    limits,
    new_runs,
    overview,
    pauses,
    queues,
    reference,
    runs,
    settings,
    triggers,
    whole_values,
)

router = APIRouter(include_in_schema=False)
for part in (
    *(overview, finding, runs, failures, triggers, jobs, queues, batches, limits, feeds, pauses),
    *(bulk, new_runs, whole_values, settings, reference),
):
    router.include_router(part.router)
