"""The HTTP API: each route is one method of `Scheduler`."""

from fastapi import APIRouter, Depends
from fastapi.security import HTTPBearer

from dispatcher.web.api import dead_letters, definitions, diagnosis, runs
from dispatcher.web.api.responses import Error

router = APIRouter(
    prefix="/api",
    # The middleware checks the token. This only tells OpenAPI about it.
    dependencies=[Depends(HTTPBearer(auto_error=False))],
    responses={"4XX": {"model": Error}, 503: {"model": Error}},
    generate_unique_id_function=lambda route: route.name,
)
for part in (definitions, runs, dead_letters, diagnosis):
    router.include_router(part.router)
