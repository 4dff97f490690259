"""OpenAI's routes."""

import secrets
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from starlette.exceptions import HTTPException

from ...contracts.errors import Cancelled, LongtalkError
from ...contracts.generation import ScoredPrompt
from ...conversation.generation.generation import Generation, Rewritten
from ...runtime.models import LoadedModel
from ...runtime.reply import Delta, Finished
from ..services import Services
from .choices import ChatChoice, Choice, Json, TextChoice
from .dispatcher import Dispatcher
from .generations import Generations
from .relay import respond
from .requests import ChatRequest, CompletionRequest, GenerationRequest

PlannedChoices = Iterator[tuple[Generation, Choice]]
Choices = Sequence[tuple[Generation, Choice]]


def openai_routes(services: Services, dispatcher: Dispatcher, generations: Generations) -> APIRouter:
    routes = APIRouter()

    @routes.get("/models")
    def list_models() -> Json:
        """The one in use comes first, since many clients take that."""
        names = dict.fromkeys(filter(None, [services.models.status.name, *services.library.models()]))
        entries = [{"id": name, "object": "model", "created": 0, "owned_by": "longtalk"} for name in names]
        return {"object": "list", "data": entries}

    @routes.get("/models/{name:path}")
    def one_model(name: str) -> Json:
        if not (entry := next((entry for entry in list_models()["data"] if entry["id"] == name), None)):
            raise HTTPException(404, f"There is no model named {name}; /v1/models lists those that there are.")
        return dict(entry)

    @routes.post("/chat/completions")
    async def chat_completions(body: ChatRequest, connection: Request) -> Response:
        def plan(model: LoadedModel) -> PlannedChoices:
            for index, generation in enumerate(generations.for_chat(body, model)):
                yield generation, ChatChoice(index, generation)

        def on_done(model: LoadedModel, reply: str) -> None:
            if body.allows_truncation and not body.continue_:
                generations.prefill_next_turn(body, model, reply)

        return await answer(body, connection, plan, on_done)

    @routes.post("/completions")
    async def completions(body: CompletionRequest, connection: Request) -> Response:
        def plan(model: LoadedModel) -> PlannedChoices:
            pairs = ((prompt, each) for prompt in body.prompts for each in generations.for_text(body, prompt, model))
            for index, (prompt, generation) in enumerate(pairs):
                yield generation, TextChoice(index, generation, prompt if body.echo else None)

        return await answer(body, connection, plan)

    async def answer(
        body: GenerationRequest,
        connection: Request,
        plan: Callable[[LoadedModel], PlannedChoices],
        on_done: Callable[[LoadedModel, str], None] = lambda model, reply: None,
    ) -> Response:
        def produce(cancel: threading.Event) -> Generator[Json]:
            with dispatcher.acquire(cancel, body.model) as model:
                choices = list(_unless_cancelled(plan(model), cancel))
                yield from _parts(body, choices, dispatcher, cancel)
            with suppress(LongtalkError):
                on_done(model, choices[0][1].text)

        return await respond(produce, connection, streamed=body.stream, last_line="data: [DONE]\n\n")

    return routes


def _unless_cancelled(planned: PlannedChoices, cancel: threading.Event) -> PlannedChoices:
    for pair in planned:
        if cancel.is_set():
            raise Cancelled
        yield pair


def _parts(
    body: GenerationRequest, choices: Choices, dispatcher: Dispatcher, cancel: threading.Event
) -> Iterator[Json]:
    """The chunks of a streamed answer, or the one object of a whole answer."""
    first, shape = choices[0]
    envelope = {
        "id": f"{shape.id_prefix}-{secrets.token_hex(12)}",
        "object": shape.chunk_object if body.stream else shape.whole_object,
        "created": int(time.time()),
        "model": first.model.name,
        **_truncation([generation for generation, _ in choices[:: body.n]]),
    }
    endings = {}
    for index, event in dispatcher.all_events([generation for generation, _ in choices], cancel):
        generation, choice = choices[index]
        match event:
            case ScoredPrompt():
                choice.add_prompt(event.tokens)
            case Delta():
                choice.add(event)
            case Rewritten():
                choice.rewrite(event.parts)
            case Finished(reason="cancelled") if generation.options.score_prompt:
                raise Cancelled  # a harness would add up the missing scores to a perfect 0
            case Finished():
                choice.finish("length" if event.reason == "length" else "stop")
                endings[index] = event
        if body.stream:
            yield {**envelope, "choices": [choice.take(streamed=True)]}

    usage = _usage([endings[index] for index in sorted(endings)], body.n)
    if not body.stream:
        yield {**envelope, "choices": [choice.take(streamed=False) for _, choice in choices], "usage": usage}
    elif body.stream_options.include_usage:
        yield {**envelope, "choices": [], "usage": usage}


def _truncation(generations: Sequence[Generation]) -> Json:
    dropped = {
        "dropped_messages": sum(generation.prompt.dropped_messages for generation in generations),
        "dropped_tokens": sum(generation.prompt.dropped_tokens for generation in generations),
    }
    said = {unit: count for unit, count in dropped.items() if count}
    return {"truncation": said} if said else {}


def _usage(endings: list[Finished], choices_a_prompt: int) -> Json:
    prompts = endings[::choices_a_prompt]
    prompt_tokens = sum(ending.prompt_tokens for ending in prompts)
    new_tokens = sum(ending.new_tokens for ending in endings)
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": new_tokens,
        "total_tokens": prompt_tokens + new_tokens,
        "prompt_tokens_details": {"cached_tokens": sum(ending.cached_tokens for ending in prompts)},
        "completion_tokens_details": {"reasoning_tokens": sum(ending.reasoning_tokens for ending in endings)},
    }
