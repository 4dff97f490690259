"""Turns any list of messages into a prompt that this model understands, and loses no text."""

import logging
from collections.abc import Callable, Sequence
from itertools import groupby

from ..contracts.errors import TemplateRefused
from ..contracts.models import Message, Role, Tokenizer

log = logging.getLogger(__name__)

Shape = Callable[[Sequence[Message]], list[Message]]

# For templates that insist that the user speaks first.
OPENING = "(The conversation begins.)"
SPEAKERS = {"system": "", "user": "User: ", "assistant": "Assistant: "}
# Has everything that some template rejects or silently skips.
AWKWARD_ROLES: tuple[Role, ...] = (
    "system",
    "system",
    "assistant",
    "user",
    "user",
    "assistant",
    "assistant",
    "system",
    "user",
)


class ChatFormat:
    """The model's own template, or a plain transcript if it has none that works."""

    def __init__(self, tokenizer: Tokenizer, has_template: bool) -> None:
        self._tokenizer = tokenizer
        self._shape = _gentlest_shape(tokenizer) if has_template else None
        self.is_transcript = self._shape is None
        self.stop_strings: tuple[str, ...] = () if self._shape else ("\nUser:", "\nAssistant:")
        turn = [Message("assistant", "a"), Message("user", "a")]
        one_turn = len(self.encode([turn[1], *turn])) - len(self.encode([turn[1]]))
        self._tokens_around_a_message = max(1, round(one_turn / 2) - 1)

    def encode(self, messages: Sequence[Message]) -> list[int]:
        if self._shape:
            return self._tokenizer.render(self._shape(messages))
        lines = "".join(f"{SPEAKERS[message.role]}{message.content}\n" for message in messages)
        return self._tokenizer.encode(lines + SPEAKERS["assistant"].rstrip(), literal=True)

    def estimate(self, messages: Sequence[Message]) -> list[int]:
        """About how many tokens each message adds to a prompt."""
        sizes = self._tokenizer.count([message.content for message in messages])
        return [size + self._tokens_around_a_message for size in sizes]


def _gentlest_shape(tokenizer: Tokenizer) -> Shape | None:
    probe = [Message(role, f"probe{chr(ord('a') + index)}") for index, role in enumerate(AWKWARD_ROLES)]
    reason = "it leaves messages out"
    for shape in (list, _one_system_message, _alternating, _without_system):
        try:
            prompt = tokenizer.decode(tokenizer.render(shape(probe)))
        except TemplateRefused as error:
            reason = str(error)
            continue
        if all(message.content in prompt for message in probe):
            return shape
    log.warning("The model's chat template cannot be used (%s), so chats are given as a plain transcript.", reason)
    return None


def _one_system_message(messages: Sequence[Message]) -> list[Message]:
    """System text at the start is joined, and any that comes later is the user's."""
    lead = next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))
    return _merged(messages[:lead]) + _system_as_user(messages[lead:])


def _alternating(messages: Sequence[Message]) -> list[Message]:
    merged = _merged(_one_system_message(messages))
    first = 1 if merged[0].role == "system" else 0
    if first == len(merged) or merged[first].role != "user":
        merged.insert(first, Message("user", OPENING))
    return merged


def _without_system(messages: Sequence[Message]) -> list[Message]:
    return _alternating(_system_as_user(messages))


def _system_as_user(messages: Sequence[Message]) -> list[Message]:
    return [Message("user", message.content) if message.role == "system" else message for message in messages]


def _merged(messages: Sequence[Message]) -> list[Message]:
    runs = groupby(messages, key=lambda message: message.role)
    return [Message(role, "\n\n".join(message.content for message in run)) for role, run in runs]
