"""Decides what the model sees of a chat. Every prompt is built here, and none exceeds its budget."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from ..contracts.errors import PromptTooLong
from ..contracts.models import Message

Encode = Callable[[Sequence[Message]], list[int]]


@dataclass(frozen=True)
class Limits:
    """The user's two limits, and what the model's context leaves of them."""

    max_prompt_tokens: int
    max_new_tokens: int
    context_tokens: int

    @property
    def model_prompt_tokens(self) -> int:
        # However long the reply may be, a quarter of the context is the prompt's.
        return self.context_tokens - min(self.max_new_tokens, self.context_tokens * 3 // 4)

    @property
    def budget_tokens(self) -> int:
        return min(self.max_prompt_tokens, self.model_prompt_tokens)

    def reply_tokens(self, prompt_tokens: int) -> int:
        return min(self.max_new_tokens, self.context_tokens - prompt_tokens)

    @property
    def remedy(self) -> str:
        if self.max_prompt_tokens < self.model_prompt_tokens:
            return 'raise "Maximum prompt size in tokens"'
        return f"ask for shorter replies (this model holds {self.context_tokens:,} tokens, reply included)"


class History:
    """Messages, each with its estimated position in tokens from the start of the chat."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.positions = [0]  # one for each message, and then the end

    def extend(self, messages: Sequence[Message], sizes: Sequence[int]) -> None:
        self.messages += messages
        for size in sizes:
            self.positions.append(self.positions[-1] + size)

    def truncate(self, length: int) -> None:
        del self.messages[length:], self.positions[length + 1 :]

    def cut_at(self, position: int) -> int:
        """The first turn that starts at or after `position`; failing that, the newest message."""
        newest = len(self.messages) - 1
        index = min(bisect_left(self.positions, position), newest)
        while 0 < index < newest and not self._starts_turn(index):
            index += 1
        return index

    def _starts_turn(self, index: int) -> bool:
        return self.messages[index].role == "user"


@dataclass(frozen=True)
class Window:
    ids: list[int]
    dropped_messages: int


def fit_window(
    pinned: Sequence[Message], history: History, encode: Encode, limits: Limits, step_share: float
) -> Window:
    """Build a prompt of at most the budget, template included, from `pinned` and the newest turns.

    The cut falls on a grid that is anchored at the first message, so it stays put for several
    turns and the cached prefix stays useful. Estimates only guide the search: every candidate is
    rendered and counted. Raises PromptTooLong if `pinned` and the newest message do not fit.
    """
    budget, newest = limits.budget_tokens, len(history.messages) - 1

    @cache
    def prompt_from(cut: int) -> list[int]:
        return encode([*pinned, *history.messages[cut:]])

    if (needed := len(prompt_from(newest))) > budget:
        raise PromptTooLong(
            f"The {'system prompt and the newest message need' if pinned else 'newest message needs'} "
            f"{needed:,} tokens, and the limit is {budget:,}. Shorten the text, or {limits.remedy}."
        )

    def earliest_cut(step_tokens: int) -> int:
        last_line = history.positions[newest] // step_tokens + 1
        guess = -(-(history.positions[newest] - (budget - needed)) // step_tokens)
        line = _first_true(
            lambda line: len(prompt_from(history.cut_at(line * step_tokens))) <= budget, last_line, guess
        )
        return history.cut_at(line * step_tokens)

    cut = earliest_cut(max(1, int(budget * step_share)))
    if cut == newest:  # where a step would take every earlier turn, keep those that fit
        cut = earliest_cut(1)
    return Window(prompt_from(cut), dropped_messages=cut)


def fit_text(ids: list[int], start: list[int], limits: Limits) -> list[int]:
    """Free text loses its beginning, but not the `start` tokens that the model needs before any text."""
    if len(ids) <= limits.budget_tokens:
        return ids
    kept = start if ids[: len(start)] == start and len(start) < limits.budget_tokens else []
    return kept + ids[len(kept) - limits.budget_tokens :]


def _first_true(test: Callable[[int], bool], last: int, guess: int) -> int:
    """The lowest number up to `last` for which `test` holds, in few tries if `guess` is near."""
    failing, passing, stride = -1, last, 1
    probe = max(0, min(guess, last - 1))
    while passing - failing > 1:
        if test(probe):
            passing, probe = probe, probe - stride
        else:
            failing, probe = probe, probe + stride
        stride *= 2
        if not failing < probe < passing:
            probe = (failing + passing) // 2
    return passing
