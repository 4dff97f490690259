"""The bodies of OpenAI's requests. Unknown fields are ignored, and null means "not given"."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StrictInt, model_validator

from ...config.controls import MAX_TOKENS
from ...config.sampler_settings import SamplerSettings
from ...config.schema import MAX_SEED, Settings
from ...contracts.models import Message
from ...contracts.sampling import Sampling

# Each would silently give a wrong answer if it were ignored; with the value that asks for nothing.
UNSUPPORTED = {"n": 1, "best_of": 1, "tools": [], "logit_bias": {}, "suffix": "", "response_format": {"type": "text"}}
# What clients of llama.cpp and vLLM, and SillyTavern, call our samplers.
OTHER_NAMES = (("ignore_eos", "ban_eos_token"), ("mirostat", "mirostat_mode"), ("banned_strings", "banned_words"))

Tokens = Annotated[int, Field(ge=0, le=MAX_TOKENS)]
Alternatives = Annotated[int, Field(ge=0, le=20)]


class StreamOptions(BaseModel):
    include_usage: bool | None = False


class Generation(SamplerSettings):
    max_tokens: Tokens | None = None
    max_prompt_tokens: Annotated[int, Field(ge=1)] | None = None
    seed: int | None = None
    stop: str | Annotated[list[str], Field(max_length=256)] = ""
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            raise ValueError("the body must be a JSON object, sent as application/json")
        try:
            json.dumps(body, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise ValueError("the text holds half of a character (a lone surrogate); send whole characters") from None
        body = {key: value for key, value in body.items() if value is not None}
        for key, harmless in UNSUPPORTED.items():
            if body.get(key, harmless) != harmless:
                raise ValueError(f"{key} is not supported; leave it out")
        body = {ours: body[theirs] for theirs, ours in OTHER_NAMES if theirs in body} | body
        body |= {key: 0 for key in ("top_k", "top_n_sigma") if body.get(key) == -1}  # how others turn them off
        if isinstance(seed := body.get("seed"), int) and seed > MAX_SEED:
            body["seed"] = seed % MAX_SEED
        return body

    @property
    def stop_strings(self) -> list[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop

    def sampling_over(self, saved: Settings) -> Sampling:
        given = self.model_dump(include=self.model_fields_set & SamplerSettings.model_fields.keys())
        return saved.model_copy(update=given).sampling


class CompletionRequest(Generation):
    prompt: str | list[StrictInt] | list[str] | list[list[StrictInt]]
    max_tokens: Tokens = 16
    logprobs: Alternatives | None = None
    echo: bool = False

    @property
    def prompts(self) -> list[Any]:
        """Each a text or a list of ids."""
        is_single = isinstance(self.prompt, str) or not self.prompt or isinstance(self.prompt[0], int)
        return [self.prompt] if is_single else list(self.prompt)


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[TextPart] | None = None

    def plain(self) -> Message:
        text = "\n".join(part.text for part in self.content) if isinstance(self.content, list) else self.content
        return Message("system" if self.role == "developer" else self.role, text or "")


class ChatRequest(Generation):
    messages: Annotated[list[ChatMessage], Field(min_length=1)]
    max_completion_tokens: Tokens | None = None
    logprobs: bool = False
    top_logprobs: Alternatives = 0
