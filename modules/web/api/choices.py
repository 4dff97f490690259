"""The two shapes in which OpenAI returns generated text."""

import math
from collections.abc import Sequence
from typing import Any

from ...contracts.generation import Token

Json = dict[str, Any]

# JSON has no infinity; this is what OpenAI reports for a token that cannot occur.
LOWEST_LOGPROB = -9999.0


class Choice:
    """Collects one reply. `take` returns what has arrived since it was last called."""

    id_prefix: str
    whole_object: str
    chunk_object: str

    def __init__(self, index: int, with_logprobs: bool, echo: str = "") -> None:
        self._index, self._with_logprobs = index, with_logprobs
        self._text, self._tokens = [echo], list[Token]()
        self._offset = len(echo)
        self.finish_reason: str | None = None

    def add_prompt(self, tokens: Sequence[Token]) -> None:
        self._tokens += tokens
        self._offset -= sum(len(token.text) for token in tokens)

    def add(self, token: Token) -> None:
        self._text.append(token.text)
        self._tokens.append(token)

    def take(self, *, streamed: bool) -> Json:
        logprobs = self._logprobs() if self._with_logprobs else None
        content = self._content("".join(self._text), streamed)
        self._text, self._tokens = [], []
        return {"index": self._index, **content, "logprobs": logprobs, "finish_reason": self.finish_reason}

    def _content(self, text: str, streamed: bool) -> Json:
        raise NotImplementedError

    def _logprobs(self) -> Json:
        raise NotImplementedError


class TextChoice(Choice):
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def _content(self, text: str, streamed: bool) -> Json:
        return {"text": text}

    def _logprobs(self) -> Json:
        offsets = []
        for token in self._tokens:
            offsets.append(max(0, self._offset))  # a BOS that was added lies before the text
            self._offset += len(token.text)
        return {
            "tokens": [token.text for token in self._tokens],
            "token_logprobs": [_finite(token.logprob) for token in self._tokens],
            # Tokens can share a text; reversed, the likeliest of them is the one that stays.
            "top_logprobs": [
                None
                if token.logprob is None
                else {text: _finite(value) for text, value in reversed(token.alternatives)}
                for token in self._tokens
            ],
            "text_offset": offsets,
        }


class ChatChoice(Choice):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"
    _introduced = False

    def _content(self, text: str, streamed: bool) -> Json:
        # Clients join the deltas field by field, so the role is sent once.
        message = {"content": text} if self._introduced else {"role": "assistant", "content": text}
        self._introduced = True
        return {"delta" if streamed else "message": message}

    def _logprobs(self) -> Json:
        def entry(text: str, logprob: float | None) -> Json:
            return {"token": text, "logprob": _finite(logprob), "bytes": list(text.encode())}

        return {
            "content": [
                {**entry(token.text, token.logprob), "top_logprobs": [entry(*other) for other in token.alternatives]}
                for token in self._tokens
            ]
        }


def _finite(logprob: float | None) -> float | None:
    return logprob if logprob is None or math.isfinite(logprob) else LOWEST_LOGPROB
