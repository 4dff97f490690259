"""Reshapes messages for a template that would refuse or skip some of them, as little as it needs."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

from ...contracts.errors import TemplateRefused
from ...contracts.messages import Message, Role

log = logging.getLogger(__name__)

Shape = Callable[[Sequence[Message]], list[Message]]

# For templates that insist that the user speaks first.
OPENING = "(The conversation begins.)"
# Has everything that some template rejects or silently skips.
AWKWARD_ROLES: tuple[Role, ...] = (
    *("system", "system", "assistant", "user", "user"),
    *("assistant", "assistant", "system", "user"),
)


def gentlest_shape(render: Callable[[Sequence[Message]], str]) -> Shape | None:
    probe = [Message(role, f"probe{chr(ord('a') + index)}") for index, role in enumerate(AWKWARD_ROLES)]
    reason = "it leaves messages out"
    for shape in (list, _one_system_message, _alternating, _without_system):
        try:
            prompt = render(shape(probe))
        except TemplateRefused as error:
            reason = str(error)
            continue
        # A template that moves system text, to the top or to the newest turn, would spoil the prefix cache.
        positions = [prompt.find(message.content) for message in probe]
        if min(positions) >= 0 and positions == sorted(positions):
            return shape
    log.warning("The model's chat template cannot be used (%s), so chats are given as a plain transcript.", reason)
    return None


def _one_system_message(messages: Sequence[Message]) -> list[Message]:
    """System text at the start is joined, and any that comes later is the user's."""
    lead = next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))
    shaped = _merged(messages[:lead]) + _system_as_user(messages[lead:])
    return shaped if any(message.role == "user" for message in shaped) else with_opening(shaped)


def _alternating(messages: Sequence[Message]) -> list[Message]:
    return with_opening(_merged(_one_system_message(messages)))


def _without_system(messages: Sequence[Message]) -> list[Message]:
    return _alternating(_system_as_user(messages))


def with_opening(messages: list[Message]) -> list[Message]:
    first = 1 if messages[0].role == "system" else 0
    is_there = first < len(messages) and messages[first].role == "user"
    return messages if is_there else [*messages[:first], Message("user", OPENING), *messages[first:]]


def _system_as_user(messages: Sequence[Message]) -> list[Message]:
    return [replace(message, role="user") if message.role == "system" else message for message in messages]


def _merged(messages: Sequence[Message]) -> list[Message]:
    merged: list[Message] = []
    for role, neighbours in groupby(messages, key=lambda message: message.role):
        run = list(neighbours)
        if role == "tool" or len(run) == 1:
            merged += run
        else:
            text = "\n\n".join(message.content for message in run if message.content)
            merged.append(Message(role, text, parts=[part for message in run for part in message.parts]))
    return merged
