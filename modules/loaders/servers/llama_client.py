"""A Tokenizer and a Backend on llama.cpp's server, whether it is ours or on another machine."""

import json
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from ...contracts.generation import Cancel, Done, Event, Request, Started, Token
from ...contracts.messages import NO_OPTIONS, Message, TemplateOptions
from ...contracts.models import Adapter, ModelInfo
from ...contracts.sampling import Step
from ..bos import with_one_bos
from ..chat_template import ChatTemplate
from ..control_tokens import CONTROL_SHAPE, HARMONY_MARKERS, SEAM, tokenize_around_seams, with_seams
from .banned_word_retry import Piece, avoiding_banned_words
from .json_client import JsonClient, refuse_adapters, refuse_scoring

SAME_NAMES = (
    *("temperature", "top_k", "top_p", "min_p", "typical_p", "presence_penalty", "frequency_penalty"),
    *("dry_multiplier", "dry_base", "dry_allowed_length", "xtc_probability", "xtc_threshold"),
    *("mirostat_tau", "mirostat_eta"),
)


class LlamaClient:
    def __init__(self, http: JsonClient, context_tokens: int, device: str, template: ChatTemplate) -> None:
        self.info = ModelInfo(context_tokens, device, bool(template.source), template=template.sources)
        self._http, self._template = http, template
        first = self._post("/tokenize", content="a", add_special=True)["tokens"][0]
        self._bos = None if first in self._tokenize("a") else first
        self._spelling = cache(lambda token: self.decode([token]))
        # llama.cpp makes text of gpt-oss's control tokens, for the sake of its own parser.
        is_harmony = all(len(self._tokenize(marker)) <= 2 for marker in HARMONY_MARKERS)
        self._shown_controls = {self._tokenize(marker)[-1]: marker for marker in HARMONY_MARKERS if is_harmony}

    def render(self, messages: Sequence[Message], options: TemplateOptions = NO_OPTIONS) -> list[int]:
        prompt = self._template.render(messages, options, find_controls=self._control_tokens_in)
        return with_one_bos(tokenize_around_seams(prompt, self._tokenize), self._bos, self.decode)

    def encode(self, text: str, literal: bool = False) -> list[int]:
        if literal:
            text = with_seams(text, lambda text: self._shown_controls.values())
            ids = tokenize_around_seams(text, lambda piece: self._tokenize(piece, parse_special=False))
        else:
            ids = self._tokenize(text)
        return with_one_bos(ids, self._bos, self.decode)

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
        return self._generate(request, cancel)

    def _generate(self, request: Request, cancel: Cancel, **fields: object) -> Iterator[Event]:
        refuse_scoring(request)
        if not request.max_new_tokens:
            yield from (Started(cached_tokens=0), Done("length"))
            return
        if request.json_schema:  # a reply that is asked for again would begin its JSON anew
            request = replace(request, sampling=replace(request.sampling, banned_words=()))
        yield from avoiding_banned_words(request, lambda attempt: self._stream(attempt, cancel, fields), self.decode)

    def _stream(self, request: Request, cancel: Cancel, fields: dict[str, object]) -> Generator[Piece]:
        started, sent = False, 0
        held: list[Piece] = []  # a token without text, until the next event tells whether it was the end token
        for event in self._http.events("/completion", **_completion(request), **fields):
            if not started:
                started = True
                yield Piece([Started(cached_tokens=event.get("prompt_progress", {}).get("cache", 0))])
            if cancel.is_set():
                yield Piece([Done("cancelled")])
                return
            if event.get("stop_type") != "eos":
                yield from held
            held = []
            if (count := event["tokens_predicted"] - sent) > 0 and event.get("stop_type") != "eos":
                piece, sent = self._piece(event, count, request), sent + count
                if event["content"] or event["stop"]:
                    yield piece
                else:
                    held = [piece]
            if event["stop"]:
                yield Piece([Done("length" if event["stop_type"] == "limit" else "stop")])
                return
        raise self._http.lost()

    def _piece(self, event: dict[str, Any], count: int, request: Request) -> Piece:
        """Tokens that end inside a character are counted, but get no event of their own and no id."""
        drawn, token = event.get("tokens", [])[-1:], _token(event, request)
        if count > 1 or not drawn:
            ids = self._tokenize(token.text) if request.sampling.banned_words else drawn
            return Piece([*[Token("")] * (count - 1), token], ids, drawn)
        if not token.text or drawn[0] in self._shown_controls:
            token = replace(token, text="", control=self._spelling(drawn[0]))
        return Piece([replace(token, id=drawn[0])], drawn, drawn)

    def _post(self, path: str, **body: Any) -> Any:
        return self._http.post(path, **body)

    def _tokenize(self, text: str, **options: bool) -> list[Any]:
        return list(self._post("/tokenize", content=text, **options)["tokens"])

    def _control_tokens_in(self, text: str) -> set[str]:
        """And the template's other markers, such as Qwen's <tool_response>."""
        if not (suspects := set(CONTROL_SHAPE.findall(text))):
            return set()
        listed = " ".join(suspects)
        plain = set(self._tokenize(listed, parse_special=False)) - self._shown_controls.keys()
        tokens = [token for token in self._tokenize(listed, with_pieces=True) if isinstance(token["piece"], str)]
        return suspects.intersection(
            token["piece"] for token in tokens if token["id"] not in plain or token["piece"] in self._template.sources
        )


def context_tokens(http: JsonClient) -> int:
    return int(http.get("/props")["default_generation_settings"]["n_ctx"])


def served_template(http: JsonClient) -> ChatTemplate:
    """Its /apply-template reshapes messages, has defaults of its own, and fails on a last turn of the assistant."""
    props = http.get("/props")
    return ChatTemplate(
        *(props.get(key, "") for key in ("chat_template", "bos_token", "eos_token", "chat_template_tool_use"))
    )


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
        **_constraint(request),
        "ignore_eos": sampling.ban_eos_token,
        "n_probs": 0 if request.top_logprobs is None else max(1, request.top_logprobs),
        "stream": True,
        "cache_prompt": True,
        "return_tokens": True,
        "return_progress": True,
    }


def _constraint(request: Request) -> dict[str, Any]:
    if request.choices:
        texts = ("".join(f"\\U{ord(character):08x}" for character in choice) for choice in request.choices)
        return {"grammar": "root ::= " + " | ".join(f'"{text}"' for text in texts)}
    return {"json_schema": json.loads(request.json_schema)} if request.json_schema else {}


def _step_name(step: Step) -> str:
    """Its three penalties are one step, which goes where the first of ours is."""
    return "penalties" if step.endswith("_penalty") else step.replace("typical", "typ")


def _token(event: dict[str, Any], request: Request) -> Token:
    if not event.get("completion_probabilities"):
        return Token(event["content"])
    scored = event["completion_probabilities"][-1]
    alternatives = tuple((other["token"], other["logprob"]) for other in scored["top_logprobs"][: request.top_logprobs])
    return Token(event["content"], scored["logprob"], alternatives)
