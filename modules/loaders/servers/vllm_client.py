"""A Tokenizer and a Backend on vLLM's server."""

import json
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ...contracts.errors import TemplateRefused
from ...contracts.generation import Cancel, Done, Event, Request, Started, Token
from ...contracts.messages import NO_OPTIONS, Message, TemplateOptions
from ...contracts.models import Adapter, ModelInfo
from ..bos import with_one_bos
from ..control_tokens import CONTROL_SHAPE, SEAM, tokenize_around_seams, with_seams
from ..template_input import CallShape, template_input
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
        self.info = ModelInfo(model["max_model_len"], f"vLLM at {http.address}", has_template, SAMPLERS, template="")

    def render(self, messages: Sequence[Message], options: TemplateOptions = NO_OPTIONS) -> list[int]:
        given = template_input(messages, options, CallShape(arguments_as_text=True))  # as in OpenAI's API
        seamed = with_seams(given, self._control_tokens_in)
        try:
            ids = self._tokenize(
                messages=seamed["messages"],
                tools=seamed["tools"],
                chat_template_kwargs=seamed["variables"],
                add_generation_prompt=True,
            )
        except Refused as error:
            raise TemplateRefused(str(error)) from error
        if seamed != given and SEAM in (prompt := self.decode(ids)):
            ids = tokenize_around_seams(prompt, lambda piece: self._tokenize(prompt=piece))
        return with_one_bos(ids, self._bos, self.decode)

    def encode(self, text: str, literal: bool = False) -> list[int]:
        """vLLM does not tell control tokens from other added ones, so `literal` changes nothing."""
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
                for token in _tokens(choice, request):
                    tokens.append(token)
                    ids += [] if token.id is None else [token.id]
                    if token.text or token.control:  # a second attempt must not begin inside a character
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

    def _control_tokens_in(self, text: str) -> set[str]:
        if not (suspects := set(CONTROL_SHAPE.findall(text))):
            return set()
        answer = self._http.post("/tokenize", model=self._model, prompt=" ".join(suspects), return_token_strs=True)
        return suspects.intersection(answer.get("token_strs") or ())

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
            **_constraint(request),
            "return_token_ids": True,
            # Its ignore_eos would let the model write the end token, and go on after it.
            "min_tokens": request.max_new_tokens if sampling.ban_eos_token else 0,
            # Always asked for: it is what tells how many tokens a chunk holds.
            "logprobs": request.top_logprobs or 0,
            "stream": True,
        }


def _constraint(request: Request) -> dict[str, Any]:
    if request.choices:
        return {"structured_outputs": {"choice": request.choices}}
    if not request.json_schema:
        return {}
    schema = {"name": "reply", "schema": json.loads(request.json_schema)}
    return {"response_format": {"type": "json_schema", "json_schema": schema}}


def _tokens(choice: dict[str, Any], request: Request) -> Iterator[Token]:
    scores = choice.get("logprobs") or {"tokens": [choice["text"]], "token_logprobs": [None], "top_logprobs": [None]}
    spellings = scores["tokens"]
    if choice["finish_reason"] == "stop" and (len(spellings) > 1 or not choice["text"]):
        spellings = spellings[:-1]  # the end token
    # A control token is named among the scores, and left out of the text.
    controls = [each if CONTROL_SHAPE.fullmatch(each) and each not in choice["text"] else "" for each in spellings]
    texts = ["" if control else spelling for spelling, control in zip(spellings, controls, strict=True)]
    if "".join(texts) != choice["text"]:  # a split character
        last = max((index for index, control in enumerate(controls) if not control), default=0)
        texts = [choice["text"] if index == last else "" for index in range(len(texts))]
    ids = choice.get("token_ids") or []
    for index, (text, control) in enumerate(zip(texts, controls, strict=True)):
        token = Token(text, control=control, id=ids[index] if len(ids) == len(scores["tokens"]) else None)
        if request.top_logprobs is not None:
            best = sorted((scores["top_logprobs"][index] or {}).items(), key=lambda other: -other[1])
            token = replace(
                token, logprob=scores["token_logprobs"][index], alternatives=tuple(best[: request.top_logprobs])
            )
        yield token
