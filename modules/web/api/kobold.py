"""The routes of KoboldAI and KoboldCpp that SillyTavern calls, under /api."""

import threading
from collections.abc import Generator, Iterator
from typing import Annotated, Any

from fastapi import APIRouter, Body, Request, Response
from pydantic import model_validator

from ...config.sampler_lists import kobold_order
from ...contracts.generation import ScoredPrompt
from ...contracts.messages import text_of
from ...conversation.generation.generation import Rewritten
from ...runtime.reply import Delta, Finished
from ..services import Services
from .choices import Json
from .dispatcher import Dispatcher
from .generations import Generations
from .relay import respond
from .requests import OTHER_NAMES, CompletionRequest, LongText, Tokens, whole_object

OUR_NAMES = {
    "max_length": "max_tokens",
    "max_context_length": "truncation_length",
    "rep_pen": "repetition_penalty",
    "rep_pen_range": "repetition_penalty_range",
    "typical": "typical_p",
    "nsigma": "top_n_sigma",
    "sampler_seed": "seed",
    "stop_sequence": "stop",
    "use_default_badwordsids": "ban_eos_token",
    "banned_tokens": "banned_words",
}
# Clients turn features on by these numbers.
KOBOLDAI_VERSION, KOBOLDCPP_VERSION = "1.2.5", "1.80"


class KoboldRequest(CompletionRequest):
    prompt: LongText
    max_tokens: Tokens = 100
    memory: str = ""
    genkey: str = ""

    @model_validator(mode="wrap")
    @classmethod
    def _in_our_terms(cls, body: Any, validate: Any) -> Any:
        body = {key: value for key, value in whole_object(body).items() if value is not None}
        # Clients send both kinds of name, and Kobold's may be a mere default beside the user's choice.
        explicit = {OTHER_NAMES.get(key, key) for key in body}
        body |= {ours: body[theirs] for theirs, ours in OUR_NAMES.items() if theirs in body and ours not in explicit}
        if isinstance(order := body.get("sampler_order"), list):
            body["sampler_priority"] = kobold_order(order)
        # A Kobold server always shortens a prompt that is too long.
        return validate({"max_prompt_tokens": 1 << 30} | body)


def kobold_routes(services: Services, dispatcher: Dispatcher, generations: Generations) -> APIRouter:
    routes, models = APIRouter(), services.models

    def events(body: KoboldRequest, cancel: threading.Event) -> Iterator[Iterator[Json]]:
        """For each choice."""
        with dispatcher.acquire(cancel, key=body.genkey or "unnamed") as model:
            for generation in generations.for_text(body, body.prompt, model, prefix=body.memory):
                stream = dispatcher.events(generation, cancel)
                yield (_as_json(event) for event in stream if not isinstance(event, ScoredPrompt))

    @routes.post("/v1/generate")
    async def generate(body: KoboldRequest, connection: Request) -> Response:
        def whole(cancel: threading.Event) -> Generator[Json]:
            choices = [list(choice) for choice in events(body, cancel)]
            texts = ["".join(event["token"] for event in choice) for choice in choices]
            reasons = [choice[-1]["finish_reason"] for choice in choices]
            yield {"results": [{"text": text, "finish_reason": why} for text, why in zip(texts, reasons, strict=True)]}

        return await respond(whole, connection, streamed=False)

    @routes.post("/extra/generate/stream")
    async def stream(body: KoboldRequest, connection: Request) -> Response:
        def tokens(cancel: threading.Event) -> Generator[Json]:
            return (event for choice in events(body.model_copy(update={"n": 1}), cancel) for event in choice)

        return await respond(tokens, connection, streamed=True, heading="event: message\n")

    @routes.post("/extra/abort")
    async def abort(body: Annotated[Json | None, Body()] = None) -> Json:
        if key := (body or {}).get("genkey"):
            dispatcher.stop(str(key))
        else:  # only requests to these routes have names, so another protocol's reply is spared
            dispatcher.stop_current(only_if_named=True)
        return {"success": "true", "done": "true"}

    @routes.post("/extra/tokencount")
    async def count_tokens(body: KoboldRequest) -> Json:
        ids = await dispatcher.without_queueing(lambda model: model.process.encode(body.prompt))
        return {"value": len(ids), "ids": ids}

    @routes.get("/v1/model")
    def model_name() -> Json:
        return {"result": models.status.name or "ReadOnly"}  # its word for "no model"

    @routes.get("/v1/info/version")
    def version() -> Json:
        return {"result": KOBOLDAI_VERSION}

    @routes.get("/extra/version")
    def extra_version() -> Json:
        return {"result": "KoboldCpp", "version": KOBOLDCPP_VERSION, "program": "Longtalk"}

    @routes.get("/v1/config/max_length")
    def max_length() -> Json:
        return {"value": services.settings.current.max_new_tokens}

    @routes.get("/v1/config/max_context_length")
    @routes.get("/extra/true_max_context_length")
    def max_context_length() -> Json:
        wanted, model = services.settings.current.reserve_tokens, models.status.model
        return {"value": min(wanted, model.info.context_tokens) if model else wanted}

    return routes


def _as_json(event: Delta | Rewritten | Finished) -> Json:
    if isinstance(event, Delta | Rewritten):
        return {"token": text_of(event.parts), "finish_reason": None}
    return {"token": "", "finish_reason": "length" if event.reason == "length" else "stop"}
