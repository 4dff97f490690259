"""text-generation-webui's routes under /v1/internal."""

import threading
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field, model_validator

from ...contracts.errors import BadInput, NoModel
from ...importers.settings import model_settings_in
from ...runtime.models import LoadedModel
from ..services import Services
from .choices import Json
from .dispatcher import MAX_WAITING, Dispatcher
from .generations import Generations
from .relay import respond
from .requests import ChatRequest, LongText, whole_object


class Body(BaseModel):
    _check = model_validator(mode="before")(whole_object)


class Text(Body):
    text: LongText


class Ids(Body):
    tokens: list[Annotated[int, Field(ge=0, lt=1 << 31)]]


class Load(Body):
    model_name: str
    args: dict[str, Any] | None = None


class Loras(Body):
    lora_names: list[str]


def textgen_routes(services: Services, dispatcher: Dispatcher, generations: Generations) -> APIRouter:
    text, models = TextRoutes(dispatcher, generations), ModelRoutes(services, dispatcher)
    table: dict[str, Callable[..., Any]] = {
        "GET /health": lambda: {"status": "ok"},
        "POST /encode": text.encode,
        "POST /decode": text.decode,
        "POST /token-count": text.count,
        "POST /chat-prompt": text.chat_prompt,
        "POST /stop-generation": text.stop,
        "GET /model/info": models.info,
        "GET /model/list": lambda: {"model_names": list(services.library.models())},
        "POST /model/load": models.load,
        "POST /model/unload": models.unload,
        "GET /lora/list": lambda: {"lora_names": services.library.loras()},
        "POST /lora/load": models.load_loras,
        "POST /lora/unload": models.unload_loras,
    }
    routes = APIRouter(prefix="/internal")
    for route, endpoint in table.items():
        method, path = route.split()
        routes.add_api_route(path, endpoint, methods=[method])
    return routes


@dataclass(frozen=True)
class TextRoutes:
    dispatcher: Dispatcher
    generations: Generations

    async def encode(self, body: Text) -> Json:
        ids = await self.dispatcher.without_queueing(lambda model: model.process.encode(body.text))
        return {"tokens": ids, "length": len(ids)}

    async def decode(self, body: Ids) -> Json:
        return {"text": await self.dispatcher.without_queueing(lambda model: model.process.decode(body.tokens))}

    async def count(self, body: Text) -> Json:
        return {"length": (await self.encode(body))["length"]}

    async def chat_prompt(self, body: ChatRequest) -> Json:
        def prompt(model: LoadedModel) -> str:
            return model.process.decode(self.generations.for_chat(body, model)[0].prompt.ids)

        return {"prompt": await self.dispatcher.without_queueing(prompt)}

    async def stop(self) -> str:
        self.dispatcher.stop_current()
        return "OK"


@dataclass(frozen=True)
class ModelRoutes:
    services: Services
    dispatcher: Dispatcher

    def info(self) -> Json:
        status = self.services.models.status
        model = status.model
        return {
            "model_name": model.name if model else "None",  # the word that text-generation-webui's clients test for
            "lora_names": list(status.loras),
            "loader": model and model.loader,
            "context_tokens": model and model.info.context_tokens,
            "max_prompt_tokens": self.services.settings.current.max_prompt_tokens,
            "loading": status.loading,
            "asleep": status.asleep,
            "problem": status.problem,
        }

    async def load(self, body: Load, connection: Request) -> Response:
        name = await run_in_threadpool(self.dispatcher.listed_model, body.model_name)
        return await self._queued(partial(self._switch, name, body.args or {}), connection)

    async def unload(self, connection: Request) -> Response:
        return await self._queued(self.services.models.unload, connection)

    async def load_loras(self, body: Loras, connection: Request) -> Response:
        if unknown := set(body.lora_names) - set(await run_in_threadpool(self.services.library.loras)):
            raise BadInput(f"There is no LoRA named {min(unknown)}; /v1/internal/lora/list has those that there are.")
        return await self._queued(partial(self._replace_loras, body.lora_names), connection)

    async def unload_loras(self, connection: Request) -> Response:
        return await self._queued(partial(self._replace_loras, []), connection)

    async def _queued(self, change: Callable[[], None], connection: Request) -> Response:
        """Replies that were asked for earlier are finished first."""

        def produce(cancel: threading.Event) -> Generator[str]:
            with self.services.models.queue.turn(cancel, MAX_WAITING, is_exclusive=lambda: True):
                change()
            yield "OK"

        return await respond(produce, connection, streamed=False)

    def _switch(self, name: str, args: dict[str, Any]) -> None:
        settings, own_name = self.services.settings, self.services.library.own_name(name)
        before = settings.for_model(own_name)
        changes = {key: value for key, value in _model_settings_in(args).items() if getattr(before, key) != value}
        settings.update_model(own_name, **changes)
        try:
            self.services.models.switch_to(name, afresh=bool(changes))
        except NoModel:
            settings.update_model(own_name, **{key: getattr(before, key) for key in changes})
            raise

    def _replace_loras(self, names: list[str]) -> None:
        model_name = self.services.models.require().name
        saved = self.services.settings.for_model(model_name).loras
        self.services.models.set_loras(model_name, dict.fromkeys(names, 1.0), forget=saved)


def _model_settings_in(args: dict[str, Any]) -> dict[str, Any]:
    """A draft model and LoRAs may be named by path, so they are not a caller's to set here."""
    return model_settings_in(args, "args") | {key: args[key] for key in args.keys() & {"precision", "speculate"}}
