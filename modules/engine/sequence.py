"""One request on its way through the engine: its tokens, and the events that they become."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch

from ..contracts.errors import BadInput
from ..contracts.generation import Cancel, Done, Emit, FinishReason, Priority, Request, ScoredPrompt, Started, Token
from .cache.blocks import BlockTable
from .sampling.banned_words import sampling_for
from .sampling.detokenizer import Detokenizer, Vocabulary
from .sampling.logits_processors import Grammars, LogitsProcessors
from .sampling.sampler import Sampler
from .speculative.guesses import NEWEST, Guesses
from .speculative.speculator import Speculator


class NotFinite(Exception):
    """The model's logits are not numbers."""


class Sequence:
    def __init__(
        self,
        request: Request,
        cancel: Cancel,
        emit: Emit,
        vocabulary: Vocabulary,
        grammars: Grammars,
        vocabulary_size: int,
        speculator_for: Callable[[Sampler], Speculator] | None,
    ) -> None:
        if not 0 <= min(request.ids) <= max(request.ids) < vocabulary_size:
            raise BadInput(f"Token ids must be from 0 to {vocabulary_size - 1} for this model.")
        self.request, self.cancel, self._emit, self._vocabulary = request, cancel, emit, vocabulary
        self.ids = list(request.ids)  # the prompt and the reply so far
        self.total_tokens = len(request.ids) + request.max_new_tokens
        self.table: BlockTable | None = None  # None while it waits, or is set aside
        self.hidden: torch.Tensor | None = None  # what its newest token was picked from, for a draft head
        self.is_started = self.is_finished = self.was_interrupted = False
        self._processors = LogitsProcessors(request, grammars, vocabulary_size)
        self._sampler = Sampler(sampling_for(request), request.seed, vocabulary, len(request.ids))
        self.speculator = speculator_for(self._sampler) if speculator_for else None
        self._text = Detokenizer(vocabulary.decode_visible, before=request.ids)
        self._prompt_text = Detokenizer(vocabulary.decode)
        self._scored = [Token(self._prompt_text.add(self.ids[0]), id=self.ids[0])] if request.score_prompt else []

    @property
    def has_written(self) -> bool:
        return len(self.ids) > len(self.request.ids)

    @property
    def is_background(self) -> bool:
        return self.request.priority == Priority.BACKGROUND

    @property
    def is_read_ahead(self) -> bool:
        return self.is_background and not self.request.max_new_tokens

    @property
    def is_scoring(self) -> bool:
        return bool(self._scored)

    @property
    def reusable(self) -> list[int]:
        """What may come from the cache. Logits are not kept, so a token whose logits are needed is computed."""
        if self.is_scoring:
            return self.ids[: len(self._scored) - 1]
        return self.ids[:-1] if self.request.max_new_tokens else self.ids

    def start(self, cached_tokens: int) -> None:
        if not self.is_started:
            self.is_started = True
            self._emit(Started(cached_tokens))

    def score(self, logits: torch.Tensor, start: int) -> None:
        """`logits` follow the prompt's tokens from `start` on."""
        for row, token in zip(logits[len(self._scored) - 1 - start :], self.ids[len(self._scored) :], strict=False):
            self._scored.append(self._describe(token, self._prompt_text.add(token), row))
        if start + len(logits) == len(self.ids):
            self._emit(ScoredPrompt(tuple(self._scored)))
            self._scored = []

    def write(self, logits: torch.Tensor, hidden: torch.Tensor | None, guesses: Guesses) -> int:
        """`logits` follow its newest token, and each guess. Returns how many of the first guesses were accepted."""
        guess: int | None = NEWEST
        accepted = 0
        while guess is not None and len(self.ids) < self.total_tokens:
            token = self._pick(row := logits[guess + 1])
            if token in self._vocabulary.end_ids:
                if self.request.score_prompt:  # clients that score count on an entry for the token after the prompt
                    self._emit(replace(self._describe(token, "", row), control=""))
                self.finish("stop")
                return accepted
            self._emit(self._describe(token, self._text.add(token), row))
            self.ids.append(token)
            self.hidden = None if hidden is None else hidden[guess + 1]
            self._processors.add(token)
            if self.speculator:
                self.speculator.add(token)
            guess = guesses.after(guess, token)
            accepted += guess == accepted
        if len(self.ids) == self.total_tokens:
            self.finish("length")
        return accepted

    def finish(self, ending: FinishReason | Exception) -> None:
        """The first ending stands."""
        if not self.is_finished:
            self.is_finished = True
            self._emit(ending if isinstance(ending, Exception) else Done(ending))

    def _pick(self, logits: torch.Tensor) -> int:
        _check_finite(logits)
        return self._sampler.pick(self._processors.apply(logits.numpy(), self.ids), self.ids)

    def _describe(self, token: int, text: str, logits: torch.Tensor) -> Token:
        control = "" if text else self._vocabulary.controls.get(token, "")
        if self.request.top_logprobs is None:
            return Token(text, control=control, id=token)
        _check_finite(logits)
        logprobs = logits.log_softmax(-1)
        best = logprobs.topk(self.request.top_logprobs)
        names = [text if other == token else self._vocabulary.decode([other]) for other in best.indices.tolist()]
        return Token(text, float(logprobs[token]), tuple(zip(names, best.values.tolist(), strict=True)), control, token)


def _check_finite(logits: torch.Tensor) -> None:
    # Some models rule tokens out with minus infinity, so only the highest logit must be finite.
    if not math.isfinite(logits.numpy().max()):
        raise NotFinite
