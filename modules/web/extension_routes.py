"""Serves the routes that extensions have added, for as long as each is in use."""

from collections.abc import Awaitable, Callable
from functools import cache

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from ..contracts.errors import BadInput
from ..plugins.extensions import Extension, Extensions


class ExtensionRoutes:
    """Mount it at `/extensions/{extension}`."""

    def __init__(self, extensions: Extensions) -> None:
        self._extensions = extensions
        self._app_of = cache(self._build)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        name = scope["path_params"]["extension"]
        for extension in self._extensions.running:
            if extension.host.name == name:
                return await self._app_of(extension, len(extension.host.routes))(scope, receive, send)
        return await PlainTextResponse("No such extension is in use.", 404)(scope, receive, send)

    def _build(self, extension: Extension, route_count: int) -> FastAPI:
        routes = FastAPI(openapi_url=None)
        with self._extensions.guarding(extension, "while its routes were added"):
            for route in extension.host.routes[:route_count]:
                routes.add_api_route(route.path, route.handler, methods=[*route.methods])

        @routes.middleware("http")
        async def name_the_culprit(request: Request, handle: Callable[[Request], Awaitable[Response]]) -> Response:
            try:
                return await handle(request)
            except BadInput as error:
                return PlainTextResponse(str(error), status_code=400)
            except Exception as error:
                return PlainTextResponse(self._extensions.report(extension, "to answer a request", error), 500)

        return routes
