"""The dashboard: pages rendered on the server, and the forms that act from them."""

from fastapi import APIRouter

from dispatcher.web.pages import actions, definitions, overview, runs

router = APIRouter(include_in_schema=False)
for part in (overview, definitions, runs, actions):
    router.include_router(part.router)
