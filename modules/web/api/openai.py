"""The routes under /v1."""

import json
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse

from ...contracts.errors import LongtalkError
from ...contracts.generation import Cancel, ScoredPrompt, Token
from ...runtime.models import LoadedModel
from ...runtime.reply import Finished, without_leading_space, write_reply
from ..services import Services
from .choices import ChatChoice, Choice, Json, TextChoice
from .errors import answer_errors, describe_error
from .prompts import Job, chat_job, completion_job
from .relay import relay
from .requests import ChatRequest, CompletionRequest, Generation


def openai_app(services: Services) -> FastAPI:
    app = FastAPI(openapi_url=None)
    answer_errors(app)

    @app.get("/models")
    def list_models() -> Json:
        model = services.models.status.model
        entries = [{"id": model.name, "object": "model", "created": 0, "owned_by": "longtalk"}] if model else []
        return {"object": "list", "data": entries}

    @app.get("/internal/model/info")
    def model_info() -> Json:
        status = services.models.status
        model = status.model
        return {
            "model_name": model.name if model else "None",  # the word that text-generation-webui's clients test for
            "lora_names": list(status.loras),
            "loader": model and model.loader,
            "context_tokens": model and model.info.context_tokens,
            "max_prompt_tokens": services.settings.current.max_prompt_tokens,
            "loading": status.loading,
            "problem": status.problem,
        }

    @app.post("/chat/completions")
    async def chat_completions(body: ChatRequest, connection: Request) -> Response:
        return await respond(
            body, connection, ChatChoice, lambda model: [chat_job(body, model, services.settings.current)]
        )

    @app.post("/completions")
    async def completions(body: CompletionRequest, connection: Request) -> Response:
        def jobs(model: LoadedModel) -> list[Job]:
            return [completion_job(body, prompt, model, services.settings.current) for prompt in body.prompts]

        return await respond(body, connection, TextChoice, jobs)

    async def respond(
        body: Generation, connection: Request, shape: type[Choice], plan: Callable[[LoadedModel], list[Job]]
    ) -> Response:
        def produce(cancel: Cancel) -> Iterator[Json]:
            model = services.models.require()
            yield from _answer(body, model, plan(model), shape, cancel)

        parts = relay(produce, connection)
        first = await anext(parts)  # until something is sent, a failure can still be an HTTP status
        if body.stream:
            return StreamingResponse(_as_events(first, parts), media_type="text/event-stream")
        await parts.aclose()
        return JSONResponse(first)

    return app


def _answer(
    body: Generation, model: LoadedModel, jobs: list[Job], shape: type[Choice], cancel: Cancel
) -> Iterator[Json]:
    """The chunks of a streamed answer, or the one object of a whole answer."""
    envelope = {
        "id": f"{shape.id_prefix}-{secrets.token_hex(12)}",
        "object": shape.chunk_object if body.stream else shape.whole_object,
        "created": int(time.time()),
        "model": model.name,
    }
    choices, endings = [], []
    for index, job in enumerate(jobs):
        choice = shape(index, job.request.top_logprobs is not None, job.echo)
        choices.append(choice)
        pieces = []
        events = write_reply(model.process, job.request, job.stop_strings, cancel)
        for event in without_leading_space(events) if shape is ChatChoice else events:
            match event:
                case ScoredPrompt():
                    choice.add_prompt(event.tokens)
                case Token():
                    choice.add(event)
                    pieces.append(event.text)
                case Finished():
                    choice.finish_reason = "length" if event.reason == "length" else "stop"
                    endings.append(event)
                    job.afterwards("".join(pieces))
            if body.stream:
                yield {**envelope, "choices": [choice.take(streamed=True)]}

    if not body.stream:
        yield {**envelope, "choices": [choice.take(streamed=False) for choice in choices], "usage": _usage(endings)}
    elif body.stream_options.include_usage:
        yield {**envelope, "choices": [], "usage": _usage(endings)}


def _usage(endings: list[Finished]) -> Json:
    prompt_tokens = sum(ending.prompt_tokens for ending in endings)
    new_tokens = sum(ending.new_tokens for ending in endings)
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": new_tokens,
        "total_tokens": prompt_tokens + new_tokens,
        "prompt_tokens_details": {"cached_tokens": sum(ending.cached_tokens for ending in endings)},
    }


async def _as_events(first: Json, rest: AsyncIterator[Json]) -> AsyncIterator[str]:
    def event(content: Any) -> str:
        return f"data: {json.dumps(content)}\n\n"

    yield event(first)
    try:
        async for chunk in rest:
            yield event(chunk)
    except LongtalkError as error:
        yield event(describe_error(error)[1])
    yield "data: [DONE]\n\n"
