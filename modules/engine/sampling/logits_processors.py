"""What a request does to the logits before any sampler: biases, an extension's say, and a grammar."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...contracts.errors import BadInput
from ...contracts.generation import Request
from .candidates import Logits
from .detokenizer import Vocabulary

# Left free to add white space, small models do so without end.
JSON_STYLE: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Grammars:
    """llguidance is imported only when a grammar is first asked for: it takes a second, and memory."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    def matcher_for(self, request: Request) -> Any:
        """None if the reply is free."""
        if not (request.choices or request.json_schema):
            return None
        from llguidance import LLMatcher

        try:
            if request.choices:
                grammar = LLMatcher.grammar_from_lark(_one_of(request.choices))
            else:
                grammar = LLMatcher.grammar_from_json_schema(request.json_schema or "", JSON_STYLE)
            matcher = LLMatcher(self._tokenizer, grammar, log_level=0)
        except (ValueError, AttributeError) as error:
            raise BadInput(f"This model's tokenizer cannot be held to that JSON schema or choice ({error}).") from error
        _check(matcher)
        return matcher

    @cached_property
    def _tokenizer(self) -> Any:
        from llguidance import LLTokenizer

        return LLTokenizer(self._vocabulary.definition, eos_token=sorted(self._vocabulary.end_ids))


class LogitsProcessors:
    """For one reply."""

    def __init__(self, request: Request, grammars: Grammars, vocabulary_size: int) -> None:
        if not all(0 <= token < vocabulary_size for token in request.logit_bias):
            raise BadInput(f"The token ids in logit_bias must be from 0 to {vocabulary_size - 1} for this model.")
        self._request = request
        self._matcher = grammars.matcher_for(request)

    def apply(self, logits: Logits, history: Sequence[int]) -> Logits:
        if bias := self._request.logit_bias:
            logits = logits.copy()
            logits[list(bias)] += np.array(list(bias.values()), np.float32)
        if adjust := self._request.adjust_logits:
            logits = np.frombuffer(adjust(history, logits.tobytes()), np.float32).copy()
        if self._matcher:
            mask = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
            _check(self._matcher)
            allowed = np.unpackbits(mask, count=len(logits), bitorder="little")
            logits = np.where(allowed, logits, np.float32(-np.inf))
        return logits

    def add(self, token: int) -> None:
        if self._matcher:
            self._matcher.consume_token(token)


def _one_of(choices: Sequence[str]) -> str:
    """A Lark grammar. Forcing would take the usual tokens for a text, and fail where one is an added token."""
    texts = (json.dumps(choice, ensure_ascii=False).replace("\x7f", r"\u007f") for choice in choices)
    return f'%llguidance {{"no_forcing": true}}\nstart: CHOICE\nCHOICE: {" | ".join(texts)}'


def _check(matcher: Any) -> None:
    if matcher.is_error():
        raise BadInput(
            f"The JSON schema cannot be enforced ({matcher.get_error().splitlines()[0][:200]}); simplify it."
        )
