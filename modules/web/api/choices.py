"""The two shapes in which OpenAI returns generated text."""

import math
from collections.abc import Sequence
from typing import Any

from ...contracts.generation import Token
from ...contracts.messages import Part, Reasoning, Text, ToolCall, joined, reasoning_of, text_of
from ...conversation.generation.generation import Generation
from ...runtime.reply import Delta

Json = dict[str, Any]

# JSON has no infinity; this is what OpenAI reports for a token that cannot occur.
LOWEST_LOGPROB = -9999.0


class Choice:
    """Collects one reply. `take` returns what has arrived since it was last called."""

    id_prefix: str
    whole_object: str
    chunk_object: str

    def __init__(self, index: int, generation: Generation) -> None:
        self._index, self._with_logprobs = index, generation.options.top_logprobs is not None
        self._beginning = generation.beginning
        self._pieces: list[Part] = []
        self._taken = 0  # how many of the pieces
        self._tokens: list[Token] = []
        self._finish_reason: str | None = None

    @property
    def text(self) -> str:
        return text_of(self._pieces)

    def add_prompt(self, tokens: Sequence[Token]) -> None:
        self._tokens += tokens

    def add(self, delta: Delta) -> None:
        self._pieces += delta.parts
        self._tokens += delta.scored

    def rewrite(self, parts: Sequence[Part]) -> None:
        """An extension's reply, which comes before any delta. The caller has its beginning already."""
        thought = reasoning_of(parts).removeprefix(reasoning_of(self._beginning))
        calls = [part for part in parts if isinstance(part, ToolCall)]
        self._pieces = [Reasoning(thought), Text(text_of(parts).removeprefix(text_of(self._beginning))), *calls]

    def finish(self, reason: str) -> None:
        self._finish_reason = reason

    def take(self, *, streamed: bool) -> Json:
        logprobs = self._logprobs() if self._with_logprobs else None
        content = self._content(joined(self._pieces[self._taken :]), streamed)
        self._tokens, self._taken = [], len(self._pieces)
        return {"index": self._index, **content, "logprobs": logprobs, "finish_reason": self._finish_reason}

    def _content(self, fresh: Sequence[Part], streamed: bool) -> Json:
        raise NotImplementedError

    def _logprobs(self) -> Json:
        raise NotImplementedError


class TextChoice(Choice):
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def __init__(self, index: int, generation: Generation, echo: str | list[int] | None) -> None:
        super().__init__(index, generation)
        if isinstance(echo, list) or (echo and generation.prompt.dropped_tokens):
            echo = generation.model.process.decode(generation.prompt.ids)
        self._echo = echo or ""
        self._offset = len(self._echo)

    def add_prompt(self, tokens: Sequence[Token]) -> None:
        super().add_prompt(tokens)
        self._offset -= sum(len(token.text) for token in tokens)

    def _content(self, fresh: Sequence[Part], streamed: bool) -> Json:
        echo, self._echo = self._echo, ""
        return {"text": echo + text_of(fresh)}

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

    def __init__(self, index: int, generation: Generation) -> None:
        super().__init__(index, generation)
        self._call_ids: list[str] = []  # of those that have been sent
        self._is_introduced = False

    def finish(self, reason: str) -> None:
        has_calls = any(isinstance(piece, ToolCall) for piece in self._pieces)
        super().finish("tool_calls" if has_calls and reason == "stop" else reason)

    def _content(self, fresh: Sequence[Part], streamed: bool) -> Json:
        # Clients join the deltas field by field, so the role, and a call's id and name, are sent once.
        message: Json = {} if self._is_introduced else {"role": "assistant"}
        self._is_introduced = True
        calls = [self._call(part, streamed) for part in fresh if isinstance(part, ToolCall)]
        message["content"] = text_of(fresh) or (None if self._call_ids else "")
        if thought := reasoning_of(fresh):
            message["reasoning_content"] = thought
        if calls:
            message["tool_calls"] = calls
        return {"delta": message} if streamed else {"message": message | {"refusal": None}}

    def _call(self, call: ToolCall, streamed: bool) -> Json:
        shape: Json = {"function": {"arguments": call.arguments}}
        if call.id not in self._call_ids:
            self._call_ids.append(call.id)
            shape = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        return shape | {"index": self._call_ids.index(call.id)} if streamed else shape

    def _logprobs(self) -> Json:
        def entry(text: str, logprob: float | None) -> Json:
            return {"token": text, "logprob": _finite(logprob), "bytes": list(text.encode())}

        return {
            "content": [
                {**entry(token.text, token.logprob), "top_logprobs": [entry(*other) for other in token.alternatives]}
                for token in self._tokens
            ],
            "refusal": None,
        }


def _finite(logprob: float | None) -> float | None:
    return logprob if logprob is None or math.isfinite(logprob) else LOWEST_LOGPROB
