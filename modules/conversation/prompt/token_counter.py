"""Measures text with a model's tokenizer, which lives in another process, and remembers the answers."""

import threading
from collections.abc import Sequence
from functools import lru_cache

from ...contracts.messages import Message, TemplateOptions
from ...runtime.chat_format import Speakers
from ...runtime.models import LoadedModel
from .window import MAX_CHARACTERS_PER_TOKEN

REMEMBERED_PROMPTS = 16
REMEMBERED_SIZES = 50_000


class TokenCounter:
    def __init__(self, model: LoadedModel) -> None:
        self._model = model
        self._encode = lru_cache(REMEMBERED_PROMPTS)(model.format.encode)
        self._sizes: dict[int, int] = {}  # by the text's hash
        self._lock = threading.Lock()

    def encode(self, messages: Sequence[Message], speakers: Speakers | None, options: TemplateOptions) -> list[int]:
        return self._encode(tuple(messages), speakers, options)

    def count(self, texts: Sequence[str]) -> list[int]:
        with self._lock:
            if len(self._sizes) > REMEMBERED_SIZES:
                self._sizes.clear()
            if new := list({text for text in texts if hash(text) not in self._sizes}):
                self._sizes.update(zip(map(hash, new), self._measure(new), strict=True))
            return [self._sizes[hash(text)] for text in texts]

    def estimate(self, messages: Sequence[Message]) -> list[int]:
        """About how many tokens each message adds to a prompt."""
        around = self._model.format.tokens_around_a_message
        return [size + around for size in self.count([message.all_text for message in messages])]

    def _measure(self, texts: Sequence[str]) -> list[int]:
        """Of a text that no prompt could hold, the beginning stands for the rest."""
        samples = [text[: MAX_CHARACTERS_PER_TOKEN * self._model.info.context_tokens] for text in texts]
        sizes = zip(self._model.process.count(samples), texts, samples, strict=True)
        return [size * len(text) // max(1, len(sample)) for size, text, sample in sizes]
