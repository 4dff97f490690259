"""A Tokenizer and a Backend on vLLM's server."""

import json
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from ...contracts.errors import TemplateRefused
from ...contracts.generation import Cancel, Done, Event, Request, Started, Token
from ...contracts.messages import NO_OPTIONS, Message, TemplateOptions
from ...contracts.models import Adapter, ModelInfo
from ..bos import with_one_bos
from .banned_word_retry import Piece, avoiding_banned_words
from .json_client import JsonClient, Refused, refuse_adapters, refuse_scoring

SAME_NAMES = ("min_p", "repetition_penalty", "presence_penalty", "frequency_penalty")
BANS = ("banned_words", "custom_token_bans", "ban_eos_token")
SAMPLERS = frozenset({*SAME_NAMES, *BANS, "temperature", "top_k", "top_p"})
MAX_TEMPERATURE = 2  # it refuses more


class VllmClient:
    def __init__(self, http: JsonClient, model: dict[str, Any]) -> None:
        """`model` is an entry of /v1/models."""
        self._http, self._model = http, model["id"]
        first = self._tokenize(prompt="a", add_special_tokens=True)[0]
        self._bos = None if first in self._tokenize(prompt="a") else first
        try:
            has_template = bool(self.render([Message("user", "a")]))
        except TemplateRefused:
            has_template = False
        self.info = ModelInfo(model["max_model_len"], f"vLLM at {http.address}", has_template, SAMPLERS)

    def render(self, messages: Sequence[Message], options: TemplateOptions = NO_OPTIONS) -> list[int]:
        try:
            ids = self._tokenize(
                messages=[{"role": message.role, "content": message.content} for message in messages],
                add_generation_prompt=True,
            )
        except Refused as error:
            raise TemplateRefused(str(error)) from error
        return with_one_bos(ids, self._bos, self.decode)

    def encode(self, text: str, literal: bool = False) -> list[int]:
        """vLLM has no way to keep a control token as text."""
        return with_one_bos(self._tokenize(prompt=text), self._bos, self.decode)

    def count(self, texts: Sequence[str]) -> list[int]:
        return [len(self._tokenize(prompt=text)) for text in texts]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._http.post("/detokenize", model=self._model, tokens=list(ids))["prompt"]) if ids else ""

    def set_adapters(self, adapters: Sequence[Adapter]) -> None:
        refuse_adapters(adapters)

    def prefill(self, ids: list[int], cancel: Cancel, only_if_room: bool = False) -> bool:
        """Another server's time is not ours to spend on read-ahead."""
        return False

    def generate(self, request: Request, cancel: Cancel) -> Iterator[Event]:
        refuse_scoring(request)
        yield Started(cached_tokens=0)  # vLLM tells only at the end, and only if it is set up to
        if not request.max_new_tokens:
            yield Done("length")
            return
        # Its own bad_words takes 128 spellings at most, and lets most words through after a space.
        yield from avoiding_banned_words(request, lambda attempt: self._stream(attempt, cancel), self.decode)

    def _stream(self, request: Request, cancel: Cancel) -> Generator[Piece]:
        tokens: list[Token] = []
        ids: list[int] = []
        for event in self._http.events("/v1/completions", **self._completion(request)):
            if cancel.is_set():
                yield Piece([Done("cancelled")])
                return
            for choice in event["choices"]:
                new_ids = choice.get("token_ids") or []
                for index, token in enumerate(_tokens(choice, request)):
                    tokens.append(token)
                    ids += new_ids[index : index + 1]
                    if token.text:  # a second attempt must not begin inside a character
                        yield Piece(tokens, ids, drawn=ids[-1:])
                        tokens, ids = [], []
                if choice["finish_reason"] in ("stop", "length"):
                    yield Piece([*tokens, Done(choice["finish_reason"])])
                    return
        raise self._http.lost()

    def _tokenize(self, add_special_tokens: bool = False, **body: Any) -> list[int]:
        return list(
            self._http.post("/tokenize", model=self._model, add_special_tokens=add_special_tokens, **body)["tokens"]
        )

    def _completion(self, request: Request) -> dict[str, Any]:
        sampling = request.sampling
        return {
            "model": self._model,
            "prompt": request.ids,
            "max_tokens": request.max_new_tokens,
            "seed": request.seed,
            **{name: getattr(sampling, name) for name in SAME_NAMES},
            "temperature": min(sampling.temperature, MAX_TEMPERATURE),
            "top_k": sampling.top_k or -1,
            "top_p": max(sampling.top_p, 1e-6),  # it refuses 0
            "logit_bias": {**request.logit_bias, **dict.fromkeys(sampling.custom_token_bans, -100)} or None,
            "response_format": request.json_schema and _response_format(request.json_schema),
            "return_token_ids": bool(sampling.banned_words),
            # Its ignore_eos would let the model write the end token, and go on after it.
            "min_tokens": request.max_new_tokens if sampling.ban_eos_token else 0,
            # Always asked for: it is what tells how many tokens a chunk holds.
            "logprobs": request.top_logprobs or 0,
            "stream": True,
        }


def _response_format(json_schema: str) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": json.loads(json_schema)}}


def _tokens(choice: dict[str, Any], request: Request) -> Iterator[Token]:
    scores = choice.get("logprobs") or {"tokens": [choice["text"]], "token_logprobs": [None], "top_logprobs": [None]}
    texts = scores["tokens"]
    if choice["finish_reason"] == "stop" and (len(texts) > 1 or not choice["text"]):
        texts = texts[:-1]  # the end token
    if "".join(texts) != choice["text"]:  # a split character, or a control token
        texts = [""] * (len(texts) - 1) + [choice["text"]]
    for text, logprob, others in zip(texts, scores["token_logprobs"], scores["top_logprobs"], strict=False):
        if request.top_logprobs is None:
            yield Token(text)
        else:
            best = sorted((others or {}).items(), key=lambda other: -other[1])[: request.top_logprobs]
            yield Token(text, logprob, tuple(best))
