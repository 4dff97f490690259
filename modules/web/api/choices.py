"""The two shapes in which OpenAI returns generated text."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...contracts.generation import Token
from ...conversation.generation.generation import Generation
from ...conversation.prompt import reasoning
from . import tools
from .requests import ChatRequest

Json = dict[str, Any]

# JSON has no infinity; this is what OpenAI reports for a token that cannot occur.
LOWEST_LOGPROB = -9999.0


class Choice:
    """Collects one reply. `take` returns what has arrived since it was last called."""

    id_prefix: str
    whole_object: str
    chunk_object: str

    def __init__(self, index: int, generation: Generation) -> None:
        self.text = ""
        self._index, self._with_logprobs = index, generation.options.top_logprobs is not None
        self._tokens: list[Token] = []
        self._finish_reason: str | None = None

    def add_prompt(self, tokens: Sequence[Token]) -> None:
        self._tokens += tokens

    def add(self, token: Token) -> None:
        self.text += token.text
        self._tokens.append(token)

    def rewrite(self, text: str) -> None:
        """An extension's text, which comes before any token."""
        self.text += text

    def finish(self, reason: str) -> None:
        self._finish_reason = reason

    def take(self, *, streamed: bool) -> Json:
        logprobs = self._logprobs() if self._with_logprobs else None
        content, self._tokens = self._content(streamed), []
        return {"index": self._index, **content, "logprobs": logprobs, "finish_reason": self._finish_reason}

    def _content(self, streamed: bool) -> Json:
        raise NotImplementedError

    def _logprobs(self) -> Json:
        raise NotImplementedError


class TextChoice(Choice):
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def __init__(self, index: int, generation: Generation, echo: str | list[int] | None) -> None:
        super().__init__(index, generation)
        if isinstance(echo, list) or (echo and generation.prompt.dropped_tokens):
            echo = generation.model.process.decode(generation.prompt.ids)
        self.text, self._sent = echo or "", 0
        self._offset = len(self.text)

    def add_prompt(self, tokens: Sequence[Token]) -> None:
        super().add_prompt(tokens)
        self._offset -= sum(len(token.text) for token in tokens)

    def _content(self, streamed: bool) -> Json:
        fresh, self._sent = self.text[self._sent :], len(self.text)
        return {"text": fresh}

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

    def __init__(self, index: int, generation: Generation, body: ChatRequest) -> None:
        super().__init__(index, generation)
        self._beginning, self._takes_several_calls = generation.beginning, body.parallel_tool_calls
        self._tool_names = set() if body.tool_choice == "none" else {tool.function.name for tool in body.tools}
        self._calls: list[Json] = []
        self._sent, self._is_introduced = reasoning.parse_partial(generation.beginning), False

    def rewrite(self, text: str) -> None:
        if not text.startswith(self._beginning):
            self._beginning, self._sent = "", reasoning.ParsedReply("", "")
        self.text = text.removeprefix(self._beginning)

    def _content(self, streamed: bool) -> Json:
        before, now = self._sent, self._parsed()
        self._sent = now
        # Clients join the deltas field by field, so the role is sent once.
        message: Json = {} if self._is_introduced else {"role": "assistant"}
        self._is_introduced = True
        message["content"] = now.answer[len(before.answer) :] or (None if self._calls else "")
        if thought := now.reasoning[len(before.reasoning) :]:
            message["reasoning_content"] = thought
        if self._calls:
            message["tool_calls"] = [call | {"index": i} if streamed else call for i, call in enumerate(self._calls)]
        return {"delta": message} if streamed else {"message": message | {"refusal": None}}

    def _parsed(self) -> reasoning.ParsedReply:
        """All that can be told so far. Calls are read once the reply has ended."""
        whole = self._beginning + self.text
        parsed = reasoning.parse(whole) if self._finish_reason else reasoning.parse_partial(whole)
        if not self._tool_names:
            return parsed
        if not self._finish_reason:
            return replace(parsed, answer=tools.certain_text(parsed.answer))
        text, calls = tools.find_calls(parsed.answer, self._tool_names)
        if calls:
            self._calls, self._finish_reason = calls if self._takes_several_calls else calls[:1], "tool_calls"
        return replace(parsed, answer=text)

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
