"""The bodies of OpenAI's requests. Unknown fields are ignored, and null means "not given"."""

import json
import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, StrictInt, field_validator, model_validator

from ...config.controls import MAX_TOKENS
from ...config.sampler_settings import SamplerSettings
from ...config.schema import MAX_SEED
from ...contracts.messages import Tool
from .messages import ChatMessage
from .tools import FunctionTool, NamedTool

# Each would silently give a wrong answer if it were ignored; with the values that ask for nothing.
UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "suffix": ("",),
    "functions": ([],),
    "grammar": ("",),
    "grammar_string": ("",),
    "modalities": ([], ["text"]),
    "audio": (),
    "web_search_options": (),
}
# What clients of llama.cpp, vLLM and text-generation-webui call our fields.
OTHER_NAMES = {
    "ignore_eos": "ban_eos_token",
    "mirostat": "mirostat_mode",
    "banned_strings": "banned_words",
    "max_new_tokens": "max_tokens",
    "stopping_strings": "stop",
    "thinking_budget_tokens": "max_reasoning_tokens",
    "continue_final_message": "continue_",
}
EFFORTS = {
    "none": "off",
    "minimal": "low",
    "low": "low",
    "medium": "medium",
    "high": "high",
    "xhigh": "high",
    "max": "high",
}
# Quotes and brackets are what ends a name in a call.
TOOL_NAME = re.compile(r'[^"\\<>()\[\]{}\x00-\x1f]+')
MAX_CHOICES = 128
MAX_REPLIES = 1024  # to all the prompts of one request

Tokens = Annotated[int, Field(ge=0, le=MAX_TOKENS)]
LongText = Annotated[str, Field(max_length=8_000_000)]
Alternatives = Annotated[int, Field(ge=0, le=20)]


class StreamOptions(BaseModel):
    include_usage: bool | None = False


class NamedSchema(BaseModel):
    definition: dict[str, Any] | None = Field(None, alias="schema")


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None
    definition: dict[str, Any] | None = Field(None, alias="schema")  # where llama.cpp's clients put it


class GenerationRequest(SamplerSettings):
    model: str | None = None
    max_tokens: Tokens | None = None
    max_prompt_tokens: Annotated[int, Field(ge=1)] | None = None
    truncation_length: Annotated[int, Field(ge=0)] = 0
    n: Annotated[int, Field(ge=1, le=MAX_CHOICES)] = 1
    best_of: int = 1
    seed: int | None = None
    preset: str = ""
    stop: str | Annotated[list[str], Field(max_length=256)] = ""
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] = {}
    response_format: ResponseFormat = ResponseFormat(type="text", schema=None)
    json_schema: dict[str, Any] = {}
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, body: Any) -> Any:
        body = {key: value for key, value in whole_object(body).items() if value is not None}
        for key in UNSUPPORTED.keys() & body.keys():
            if body[key] not in UNSUPPORTED[key]:
                raise ValueError(f"{key} is not supported; leave it out")
        body = {ours: body[theirs] for theirs, ours in OTHER_NAMES.items() if theirs in body} | body
        body |= {key: 0 for key in ("top_k", "top_n_sigma") if body.get(key) == -1}  # how others turn them off
        if isinstance(seed := body.get("seed"), int) and seed > MAX_SEED:
            body["seed"] = seed % MAX_SEED
        return body

    @field_validator("logit_bias", mode="before")
    @classmethod
    def _from_pairs(cls, biases: Any) -> Any:
        """llama.cpp's clients send [[id, bias]], with false for a ban."""
        if isinstance(biases, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in biases):
            return {str(token): -100 if bias is False else bias for token, bias in biases}
        return biases

    @model_validator(mode="after")
    def _all_choices_are_sent(self) -> Self:
        if self.best_of > self.n:
            raise ValueError("best_of above n is not supported; leave it out")
        return self

    @property
    def stop_strings(self) -> list[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop

    @property
    def own_samplers(self) -> dict[str, Any]:
        return self.model_dump(include=self.model_fields_set & SamplerSettings.model_fields.keys())

    @property
    def wanted_tokens(self) -> int | None:
        return self.max_tokens

    @property
    def allows_truncation(self) -> bool:
        """Whether the caller has asked for a prompt that is too long to be shortened."""
        return bool(self.max_prompt_tokens or self.truncation_length)

    @property
    def reply_schema(self) -> dict[str, Any] | None:
        wanted = self.response_format
        if wanted.type == "text":
            return self.json_schema or None
        return (wanted.json_schema and wanted.json_schema.definition) or wanted.definition or {"type": "object"}


class CompletionRequest(GenerationRequest):
    prompt: str | list[StrictInt] | list[str] | list[list[StrictInt]]
    max_tokens: Tokens = 16
    logprobs: Alternatives | None = None
    echo: bool = False

    @model_validator(mode="after")
    def _replies_are_few_enough(self) -> Self:
        if len(self.prompts) * self.n > MAX_REPLIES:
            raise ValueError(f"prompts times n must be at most {MAX_REPLIES:,}; send them in several requests")
        return self

    @property
    def prompts(self) -> list[Any]:
        """Each a text or a list of ids."""
        is_single = isinstance(self.prompt, str) or not self.prompt or isinstance(self.prompt[0], int)
        return [self.prompt] if is_single else list(self.prompt)


class ChatRequest(GenerationRequest):
    messages: Annotated[list[ChatMessage], Field(min_length=1)]
    max_completion_tokens: Tokens | None = None
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    tools: Annotated[list[FunctionTool], Field(max_length=512)] = []
    tool_choice: Literal["none", "auto", "required"] | NamedTool = "auto"
    parallel_tool_calls: bool = True
    character: str = ""
    user_name: str = ""
    # Go on with the last message, which is the assistant's.
    continue_: bool = False
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    enable_thinking: bool | None = None
    max_reasoning_tokens: Tokens | None = None
    chat_template_kwargs: dict[str, Any] = {}

    @field_validator("tools")
    @classmethod
    def _names_can_be_written(cls, tools: list[FunctionTool]) -> list[FunctionTool]:
        if odd := [each.function.name for each in tools if not TOOL_NAME.fullmatch(each.function.name)]:
            raise ValueError(f"a model cannot call a tool named {odd[0][:80]!r}; use letters, digits, _ and -")
        return tools

    @property
    def offered_tools(self) -> tuple[Tool, ...]:
        return () if self.tool_choice == "none" else tuple(each.tool for each in self.tools)

    @property
    def thinking(self) -> str:
        """As the setting of that name."""
        variables = self.chat_template_kwargs
        is_on = variables.get("enable_thinking", variables.get("thinking", self.enable_thinking))
        effort = EFFORTS.get(str(variables.get("reasoning_effort", self.reasoning_effort)))
        return "off" if is_on is False else effort or ("on" if is_on else "default")

    @property
    def wanted_tokens(self) -> int | None:
        return self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens


def whole_object(body: Any) -> dict[str, Any]:
    if not isinstance(body, dict):
        raise ValueError("the body must be a JSON object, sent as application/json")
    try:
        json.dumps(body, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise ValueError("the text holds half of a character (a lone surrogate); send whole characters") from None
    return body
