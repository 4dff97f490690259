"""text-generation-webui's routes under /v1/internal."""

import threading
from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import BaseModel, Field, model_validator

from ...contracts.errors import BadInput, NoModel
from ...importers.settings import model_settings_in
from ..services import Services
from .choices import Json
from .desk import MAX_WAITING, Desk
from .jobs import Jobs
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


def textgen_routes(services: Services, desk: Desk, jobs: Jobs) -> APIRouter:
    routes, models = APIRouter(prefix="/internal"), services.models

    def turn() -> Any:
        """Replies that were asked for earlier are finished first."""
        return models.line.turn(threading.Event(), longest=MAX_WAITING)

    @routes.get("/health")
    def health() -> Json:
        return {"status": "ok"}

    @routes.post("/encode")
    def encode(body: Text) -> Json:
        ids = models.require().process.encode(body.text)
        return {"tokens": ids, "length": len(ids)}

    @routes.post("/decode")
    def decode(body: Ids) -> Json:
        return {"text": models.require().process.decode(body.tokens)}

    @routes.post("/token-count")
    def token_count(body: Text) -> Json:
        return {"length": encode(body)["length"]}

    @routes.post("/chat-prompt")
    def chat_prompt(body: ChatRequest) -> Json:
        model = models.require()
        return {"prompt": model.process.decode(jobs.for_chat(body, model)[0].prompt.ids)}

    @routes.post("/stop-generation")
    async def stop_generation() -> str:
        desk.stop_the_present()
        return "OK"

    @routes.get("/model/info")
    def model_info() -> Json:
        status = models.status
        model = status.model
        return {
            "model_name": model.name if model else "None",  # the word that text-generation-webui's clients test for
            "lora_names": list(status.loras),
            "loader": model and model.loader,
            "context_tokens": model and model.info.context_tokens,
            "max_prompt_tokens": services.settings.current.max_prompt_tokens,
            "loading": status.loading,
            "asleep": status.asleep,
            "problem": status.problem,
        }

    @routes.get("/model/list")
    def list_models() -> Json:
        return {"model_names": list(services.library.models())}

    @routes.post("/model/load")
    def load_model(body: Load) -> str:
        name, args = desk.listed_model(body.model_name), body.args or {}
        own_name = services.library.own_name(name)
        with turn():
            before = services.settings.for_model(own_name)
            changes = {key: value for key, value in _model_settings_in(args).items() if getattr(before, key) != value}
            services.settings.update_model(own_name, **changes)
            try:
                models.switch_to(name, afresh=bool(changes))
            except NoModel:
                services.settings.update_model(own_name, **{key: getattr(before, key) for key in changes})
                raise
        return "OK"

    @routes.post("/model/unload")
    def unload_model() -> str:
        with turn():
            models.unload()
        return "OK"

    @routes.get("/lora/list")
    def list_loras() -> Json:
        return {"lora_names": services.library.loras()}

    @routes.post("/lora/load")
    def load_loras(body: Loras) -> str:
        if unknown := set(body.lora_names) - set(services.library.loras()):
            raise BadInput(f"There is no LoRA named {min(unknown)}; /v1/internal/lora/list has those that there are.")
        with turn():
            name = models.require().name
            models.set_loras(name, dict.fromkeys(body.lora_names, 1.0), forget=services.settings.for_model(name).loras)
        return "OK"

    @routes.post("/lora/unload")
    def unload_loras() -> str:
        return load_loras(Loras(lora_names=[]))

    return routes


def _model_settings_in(args: dict[str, Any]) -> dict[str, Any]:
    """A draft model and LoRAs may be named by path, so they are not a caller's to set here."""
    return model_settings_in(args, "args") | {key: args[key] for key in args.keys() & {"precision", "speculate"}}
