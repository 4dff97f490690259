"""The user's limits, and where a chat or a text is cut to keep within them."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...contracts.errors import PromptTooLong
from ...contracts.messages import Message

Encode = Callable[[Sequence[Message]], list[int]]
Count = Callable[[Sequence[str]], list[int]]

BYTES_PER_TOKEN = 4
# No token is this long on average, so what is longer than this allows for need not be tokenized.
MAX_CHARACTERS_PER_TOKEN = 64
# A prompt is rendered whole, which costs a tokenizer 270 MB for a million characters.
LONG_PROMPT_CHARACTERS = 100_000
_BROKEN_WORD = re.compile(r"\A\S{0,30}\s+")


@dataclass(frozen=True)
class Limits:
    """The user's limits, and what the model's context leaves of them."""

    max_prompt_tokens: int
    max_new_tokens: int
    context_tokens: int
    max_reasoning_tokens: int = 0

    @property
    def model_prompt_tokens(self) -> int:
        # Reasoning gets up to a third of the context. However long the reply may be, a quarter is the prompt's.
        reply_tokens = self.max_new_tokens + min(self.max_reasoning_tokens, self.context_tokens // 3)
        return self.context_tokens - min(reply_tokens, self.context_tokens * 3 // 4)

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

    def refusal(self, parts: Sequence[str], needed_tokens: int) -> PromptTooLong:
        """For when `parts`, which have to stay, exceed the budget."""
        subject = f"{', '.join(parts[:-1])} and {parts[-1]} need" if len(parts) > 1 else f"{parts[0]} needs"
        return PromptTooLong(
            f"{subject[0].upper()}{subject[1:]} {needed_tokens:,} tokens, and the limit is {self.budget_tokens:,}. "
            f"Shorten the text, or {self.remedy}."
        )


class History:
    """Messages, each with its estimated offset in tokens from the first."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.offsets = [0]  # one for each message, and then the end

    def extend(self, messages: Sequence[Message], sizes: Sequence[int]) -> None:
        self.messages += messages
        for size in sizes:
            self.offsets.append(self.offsets[-1] + size)

    @property
    def newest(self) -> int:
        """Where the end that always stays begins: the last message, or the call whose results end the history."""
        return self._last(lambda message: message.role != "tool")

    @property
    def question(self) -> int:
        """The user's last message."""
        return self._last(lambda message: message.role == "user")

    def cut_at(self, offset: int) -> int:
        """The first turn that starts at or after `offset`; failing that, the newest message."""
        newest, question = self.newest, self.question
        index = min(bisect_left(self.offsets, offset), newest)
        # A long run of calls for one question loses its oldest ones.
        while 0 < index < newest and not (
            self.messages[index].role == "user" or (index > question and self.messages[index].calls)
        ):
            index += 1
        return index

    def _last(self, is_wanted: Callable[[Message], bool]) -> int:
        return next((index for index in reversed(range(len(self.messages))) if is_wanted(self.messages[index])), 0)


def prompt_tokens(messages: Sequence[Message], encode: Encode, count: Count, limit_tokens: int) -> int:
    """Exact, except that a long prompt which is far beyond the limit is not rendered."""
    texts = [message.all_text for message in messages]
    if sum(map(len, texts)) > LONG_PROMPT_CHARACTERS and (tokens := sum(count(texts))) > 2 * limit_tokens:
        return tokens
    return len(encode(messages))


def find_cut(history: History, tokens_from: Callable[[int], int], room_tokens: int, step_tokens: int) -> int:
    """The first message of a prompt that fits the room; failing that, the newest.

    The cut falls on a grid that is anchored at the start of `history`, so it stays put for several
    turns and the cached prefix stays useful. Estimates only guide the search: every candidate is
    rendered and counted.
    """
    end = history.offsets[history.newest]
    excess = end - (room_tokens - tokens_from(history.newest))

    def earliest_cut(step: int) -> int:
        def fits(cell: int) -> bool:
            return tokens_from(history.cut_at(cell * step)) <= room_tokens

        return history.cut_at(_first_true(fits, last=end // step + 1, guess=-(-excess // step)) * step)

    cut = earliest_cut(max(1, step_tokens))
    # Where a step would take every earlier turn, keep those that fit.
    return earliest_cut(1) if cut == history.newest else cut


def fit_tail(text: str, prompt_with: Callable[[str], list[int]], room_tokens: int, step_tokens: int) -> str:
    """The end of `text` that fits the room in its prompt, if any does. Its beginning leaves in steps."""
    # The grid counts bytes, so that what is cut off never has to be tokenized.
    data = text.encode()

    def tail_from(start: int) -> str:
        tail = data[start:].decode(errors="ignore")
        return _BROKEN_WORD.sub("", tail) if start else tail

    def longest_tail(step: int) -> str:
        def fits(cell: int) -> bool:
            return len(prompt_with(tail_from(cell * step))) <= room_tokens

        guess = (len(data) - room_tokens * BYTES_PER_TOKEN) // step
        return tail_from(_first_true(fits, last=len(data) // step + 1, guess=guess) * step)

    step_bytes = max(1, step_tokens * BYTES_PER_TOKEN)
    tail = longest_tail(step_bytes)
    return tail if tail == text or len(tail.encode()) > step_bytes // 2 else longest_tail(1)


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
