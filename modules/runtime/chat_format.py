"""Turns any list of messages into a prompt that this model understands, and loses no text."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

from ..contracts.errors import TemplateRefused
from ..contracts.messages import Message, Role
from ..contracts.models import Tokenizer

log = logging.getLogger(__name__)

Shape = Callable[[Sequence[Message]], list[Message]]

# For templates that insist that the user speaks first.
OPENING = "(The conversation begins.)"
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


@dataclass(frozen=True)
class Speakers:
    """The names in a transcript."""

    user: str = "User"
    assistant: str = "Assistant"

    @property
    def stop_strings(self) -> tuple[str, ...]:
        return f"\n{self.user}:", f"\n{self.assistant}:"

    def transcript(self, messages: Sequence[Message]) -> str:
        labels = {"system": "", "user": f"{self.user}: ", "assistant": f"{self.assistant}: "}
        return "".join(f"{labels[message.role]}{message.content}\n" for message in messages) + f"{self.assistant}:"


class ChatFormat:
    """The model's own template, or a plain transcript if it has none that works or `speakers` are given."""

    def __init__(self, tokenizer: Tokenizer, has_template: bool) -> None:
        self._tokenizer = tokenizer
        self._shape = _gentlest_shape(tokenizer) if has_template else None
        self.is_transcript = self._shape is None
        question = Message("user", "a")
        shortest = self.encode([question])
        one_turn = len(self.encode([question, Message("assistant", "a"), question])) - len(shortest)
        self.tokens_around_a_message = max(1, round(one_turn / 2) - 1)
        # What stands right before every reply. Some templates open a block of reasoning there.
        self.before_reply = tokenizer.decode(shortest[-8:])

    def encode(self, messages: Sequence[Message], speakers: Speakers | None = None) -> list[int]:
        if self._shape and not speakers:
            return self._tokenizer.render(self._shape(messages))
        return self._tokenizer.encode((speakers or Speakers()).transcript(messages), literal=True)

    def encode_beginning(self, text: str, speakers: Speakers | None = None) -> list[int]:
        """The tokens that, put after a prompt, make the reply go on from `text`."""
        if not text:
            return []
        if speakers or self.is_transcript:
            text = f" {text}"
        # Tokenizers add a BOS or a space at the start of a text, so a line break takes that place and is cut off.
        ids, lead = self._tokenizer.encode(f"\n{text}", literal=True), self._tokenizer.encode("\n")
        if ids[: len(lead)] == lead:
            return ids[len(lead) :]
        return self._tokenizer.encode(text, literal=True)[len(self._tokenizer.encode("")) :]


def _gentlest_shape(tokenizer: Tokenizer) -> Shape | None:
    probe = [Message(role, f"probe{chr(ord('a') + index)}") for index, role in enumerate(AWKWARD_ROLES)]
    reason = "it leaves messages out"
    for shape in (list, _one_system_message, _alternating, _without_system):
        try:
            prompt = tokenizer.decode(tokenizer.render(shape(probe)))
        except TemplateRefused as error:
            reason = str(error)
            continue
        # A template that gathers system messages at the top would spoil the cache whenever a late one changes.
        positions = [prompt.find(message.content) for message in probe]
        if min(positions) >= 0 and (shape is not list or positions == sorted(positions)):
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
