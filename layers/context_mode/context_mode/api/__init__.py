"""The front ends. Each is a module or folder with a table `ROUTES`, and one name in `FRONT_ENDS`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from importlib import import_module
from typing import NamedTuple

from context_mode.api import ids
from context_mode.api.call import Call, Json, Route, TurnAnswer
from context_mode.api.pages import check_query
from context_mode.core.errors import NotFound
from context_mode.observe import Trace, traced
from context_mode.settings import Settings

FRONT_ENDS = ("chat", "responses", "conversations", "account")


def routes() -> Iterator[Route]:
    """A front end is imported only when the ones before it have not served, which keeps a cold start short."""
    for name in FRONT_ENDS:
        yield from import_module(f"{__name__}.{name}").ROUTES


class Match(NamedTuple):
    route: Route
    arguments: dict[str, str]

    def traced(self, settings: Settings, request_id: str) -> AbstractContextManager[Trace]:
        """A route that streams logs its entry itself, once it has read what the request is about."""
        session, route = self.arguments.get("session"), self.route
        known = {"session_id": session} if ids.is_session_id(session) else {}
        return traced(settings, route.operation or route.action.__name__, request_id, enter=not route.streams, **known)

    def answer(self, call: Call) -> Json | TurnAnswer:
        if self.route.path.startswith("/v1/"):
            check_query(call.query, self.route.query)
        if "session" in self.arguments and not ids.is_session_id(self.arguments["session"]):
            raise NotFound("No conversation has this id.", code="session.not_found")
        return self.route.action(call, **self.arguments)


def match(settings: Settings, method: str, path: str, *, streams: bool) -> Match:
    """Among the routes of the function that `streams`, or of the other. `path` is as the client encoded it."""
    base = settings.environ.get("BASE_PATH", "")
    path = path.removeprefix(base) if path.startswith(f"{base}/") else path
    for route in routes():
        if (route.method, route.streams) == (method, streams) and (arguments := route.arguments(path)) is not None:
            return Match(route, arguments)
    return Match(Route("", "", unknown_route), {})


def unknown_route(call: Call) -> Json:
    raise NotFound("No such route. A client's base URL ends in /v1.", code="route.not_found")
