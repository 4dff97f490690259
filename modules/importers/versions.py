"""What a log says of a message's versions beside their text: reasoning, speaker, model and stats."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..contracts.messages import Reasoning, reasoning_of, text_of
from ..conversation.characters.formats.fields import Fields
from ..conversation.records import NewMessage, ReplyStats, VersionDetails, merged_reasoning, split_reasoning
from .dates import parse_time

_LARGEST_FIGURE = 1e9


def swipe_details(line: Fields, extra: Fields, message: NewMessage) -> list[VersionDetails]:
    """The line and its `extra` describe the swipe on show, and `swipe_info` each of them in the same form."""
    swipes = [Fields(each if isinstance(each, dict) else {}, line.what) for each in line.items("swipe_info")]
    details = [_details(swipe, swipe.part("extra")) for swipe in swipes[: len(message.versions)]]
    details += [VersionDetails()] * (len(message.versions) - len(details))
    shown = _details(line, extra)
    details[message.chosen] = replace(
        details[message.chosen], **{key: known for key, known in vars(shown).items() if known}
    )
    details = [replace(each, speaker=each.speaker or shown.speaker) for each in details]
    return [VersionDetails(speaker=each.speaker) for each in details] if message.role == "user" else details


def without_speakers(message: NewMessage, names: Collection[str]) -> NewMessage:
    details = [replace(each, speaker="") if each.speaker in names else each for each in message.details]
    return replace(message, details=details)


def with_reasoning_apart(message: NewMessage) -> NewMessage:
    """Many programs keep it in a reply's text, in the model's tags."""
    if message.role != "assistant":
        return message
    shown = [*map(split_reasoning, message.versions)]
    for_model = [None if text is None else split_reasoning(text) for text in message.for_model]
    details = []
    for index, parts in enumerate(shown):
        version = message.version(index)
        forms = [version.parts, parts, *filter(None, for_model[index : index + 1])]
        details.append(replace(version, parts=merged_reasoning(map(reasoning_of, forms))))
    answers = [None if parts is None else text_of(parts) for parts in for_model]
    return replace(message, versions=[*map(text_of, shown)], for_model=answers, details=details)


def _details(swipe: Fields, extra: Fields) -> VersionDetails:
    started, finished = (parse_time(str(swipe.take(name))) for name in ("gen_started", "gen_finished"))
    prefill_seconds = _figure(extra.take("time_to_first_token")) / 1000
    stats = ReplyStats(
        round(_figure(extra.take("token_count"))),
        round(_figure(finished - started - prefill_seconds), 3) if started and finished else 0,
        _figure(extra.take("reasoning_duration")) / 1000,
    )
    reasoning = extra.text("reasoning").strip()
    return VersionDetails(
        (Reasoning(reasoning),) if reasoning else (),
        swipe.text("name"),
        extra.text("model") or None,
        None if stats == ReplyStats() else stats,
    )


def _figure(value: Any) -> float:
    """One that makes no sense is not worth refusing a chat for."""
    with suppress(TypeError, ValueError, OverflowError):
        if 0 < float(value) < _LARGEST_FIGURE:
            return float(value)
    return 0
