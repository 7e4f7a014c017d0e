"""The HTTP API: each route is one method of `Scheduler`."""

from fastapi import APIRouter, Depends
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer

from dispatcher.web.api import dead_letters, definitions, diagnosis, runs
from dispatcher.web.api.parameters import refuse_unknown_parameters
from dispatcher.web.api.responses import Error
from dispatcher.web.rights import roles_for

router = APIRouter(
    prefix="/api",
    dependencies=[
        # The middleware checks the token. This only tells OpenAPI about it.
        Depends(HTTPBearer(auto_error=False)),
        Depends(refuse_unknown_parameters),
    ],
    responses={"4XX": {"model": Error}, 503: {"model": Error}},
    generate_unique_id_function=lambda route: route.name,
)
for part in (definitions, runs, dead_letters, diagnosis):
    for route in part.router.routes:
        if isinstance(route, APIRoute):
            roles = roles_for(route.endpoint)
            route.openapi_extra = {**(route.openapi_extra or {}), "x-roles": roles}
    router.include_router(part.router)
