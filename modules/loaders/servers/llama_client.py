"""A Tokenizer and a Backend on llama.cpp's server, whether it is ours or on another machine."""

import json
import re
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ...contracts.errors import TemplateRefused, WorkerFault
from ...contracts.generation import Cancel, Done, Event, Request, Started, Token
from ...contracts.messages import NO_OPTIONS, Message, TemplateOptions
from ...contracts.models import TEMPLATE_SECONDS, Adapter, ModelInfo
from ...contracts.sampling import Step
from ..bos import with_one_bos
from .banned_word_retry import Piece, avoiding_banned_words
from .json_client import JsonClient, Refused, Silent, refuse_adapters, refuse_scoring

# Placed inside a control token that somebody typed; the prompt is tokenized in pieces around it.
SEAM = "\U000f0000"
SAME_NAMES = (
    *("temperature", "top_k", "top_p", "min_p", "typical_p", "presence_penalty", "frequency_penalty"),
    *("dry_multiplier", "dry_base", "dry_allowed_length", "xtc_probability", "xtc_threshold"),
    *("mirostat_tau", "mirostat_eta"),
)


class LlamaClient:
    def __init__(self, http: JsonClient, info: ModelInfo) -> None:
        self.info = info
        self._http = http
        first = self._post("/tokenize", content="a", add_special=True)["tokens"][0]
        self._bos = None if first in self._tokenize("a") else first

    def render(self, messages: Sequence[Message], options: TemplateOptions = NO_OPTIONS) -> list[int]:
        turns = [{"role": message.role, "content": message.content.replace(SEAM, "")} for message in messages]
        for control in self._control_tokens_in(" ".join(turn["content"] for turn in turns)):
            for turn in turns:
                turn["content"] = turn["content"].replace(control, control[0] + SEAM + control[1:])
        try:
            prompt = self._post("/apply-template", messages=turns)["prompt"]
        except Refused as error:
            raise TemplateRefused(str(error)) from error
        except Silent as error:
            raise WorkerFault(f"The model's chat template did not finish within {TEMPLATE_SECONDS} seconds.") from error
        return with_one_bos(
            [token for piece in prompt.split(SEAM) for token in self._tokenize(piece)], self._bos, self.decode
        )

    def encode(self, text: str, literal: bool = False) -> list[int]:
        return with_one_bos(self._tokenize(text, parse_special=not literal), self._bos, self.decode)

    def count(self, texts: Sequence[str]) -> list[int]:
        return [len(self._tokenize(text)) for text in texts]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._post("/detokenize", tokens=list(ids))["content"]) if ids else ""

    def set_adapters(self, adapters: Sequence[Adapter]) -> None:
        refuse_adapters(adapters)

    def prefill(self, ids: list[int], cancel: Cancel, only_if_room: bool = False) -> bool:
        """Another server's time is not ours to spend on read-ahead."""
        return False

    def generate(self, request: Request, cancel: Cancel) -> Iterator[Event]:
        refuse_scoring(request)
        if not request.max_new_tokens:
            yield from (Started(cached_tokens=0), Done("length"))
            return
        if request.json_schema:  # a reply that is asked for again would begin its JSON anew
            request = replace(request, sampling=replace(request.sampling, banned_words=()))
        yield from avoiding_banned_words(request, lambda attempt: self._stream(attempt, cancel), self.decode)

    def _stream(self, request: Request, cancel: Cancel) -> Generator[Piece]:
        started, sent = False, 0
        for event in self._http.events("/completion", **_completion(request)):
            if not started:
                started = True
                yield Piece([Started(cached_tokens=event.get("prompt_progress", {}).get("cache", 0))])
            if cancel.is_set():
                yield Piece([Done("cancelled")])
                return
            if event["content"] or event.get("stop_type") == "limit":
                # Tokens that end inside a character are counted, but get no event of their own and no id.
                silent = event["tokens_predicted"] - sent - bool(event["content"])
                tokens = [Token("")] * silent + ([_token(event, request)] if event["content"] else [])
                drawn = event.get("tokens", [])
                ids = self._tokenize(event["content"]) if silent and request.sampling.banned_words else drawn
                yield Piece(tokens, ids, drawn)
                sent = event["tokens_predicted"]
            if event["stop"]:
                yield Piece([Done("length" if event["stop_type"] == "limit" else "stop")])
                return
        raise self._http.lost()

    def _post(self, path: str, **body: Any) -> Any:
        return self._http.post(path, **body)

    def _tokenize(self, text: str, **options: bool) -> list[Any]:
        return list(self._post("/tokenize", content=text, **options)["tokens"])

    def _control_tokens_in(self, text: str) -> set[str]:
        suspects = " ".join(set(re.findall(r"<[^<>\s]+>|\[[^\[\]\s]+\]", text)))
        if not suspects:
            return set()
        plain = set(self._tokenize(suspects, parse_special=False))
        pieces = [token["piece"] for token in self._tokenize(suspects, with_pieces=True) if token["id"] not in plain]
        return {piece for piece in pieces if isinstance(piece, str) and len(piece) > 2 and piece[0] in "<["}


def context_tokens(http: JsonClient) -> int:
    return int(http.get("/props")["default_generation_settings"]["n_ctx"])


def _completion(request: Request) -> dict[str, Any]:
    sampling = request.sampling
    recent_tokens = sampling.repetition_penalty_range or len(request.ids) + request.max_new_tokens
    return {
        "prompt": request.ids,
        "n_predict": request.max_new_tokens,
        "seed": request.seed,
        # Always sent: left to itself, llama.cpp applies the temperature last.
        "samplers": list(dict.fromkeys(map(_step_name, sampling.sampler_priority))),
        **{name: getattr(sampling, name) for name in SAME_NAMES},
        "repeat_penalty": sampling.repetition_penalty,
        "repeat_last_n": recent_tokens,
        "dry_penalty_last_n": recent_tokens,
        "dry_sequence_breakers": sampling.dry_sequence_breakers or [SEAM],  # it refuses an empty list
        "top_n_sigma": sampling.top_n_sigma or -1,
        "mirostat": sampling.mirostat_mode,
        "logit_bias": [*request.logit_bias.items(), *([token, False] for token in sampling.custom_token_bans)],
        **({"json_schema": json.loads(request.json_schema)} if request.json_schema else {}),
        "ignore_eos": sampling.ban_eos_token,
        "n_probs": 0 if request.top_logprobs is None else max(1, request.top_logprobs),
        "stream": True,
        "cache_prompt": True,
        "return_progress": True,
    }


def _step_name(step: Step) -> str:
    """Its three penalties are one step, which goes where the first of ours is."""
    return "penalties" if step.endswith("_penalty") else step.replace("typical", "typ")


def _token(event: dict[str, Any], request: Request) -> Token:
    if not event.get("completion_probabilities"):
        return Token(event["content"])
    scored = event["completion_probabilities"][-1]
    alternatives = tuple((other["token"], other["logprob"]) for other in scored["top_logprobs"][: request.top_logprobs])
    return Token(event["content"], scored["logprob"], alternatives)
