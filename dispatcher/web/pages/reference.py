"""The reference page of the HTTP API, made from its OpenAPI document."""

from fastapi import APIRouter, Request, Response

from dispatcher.web.pages.rendering import page
from dispatcher.web.rights import needs

router = APIRouter()


@router.get("/reference")
@needs("nothing")
def reference(request: Request) -> Response:
    return page(request, "reference.html", api=request.app.openapi())
