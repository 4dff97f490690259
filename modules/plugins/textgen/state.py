"""A `HookContext` as text-generation-webui's hooks know it: a `state` dictionary, and a history in pairs."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...config.sampler_lists import quoted
from ...config.sampler_settings import SamplerSettings
from ...config.schema import Settings
from ...config.store import validated
from ...contracts.messages import Message
from ...conversation.hooks import HookContext
from ...runtime.chat_format import Speakers

State = dict[str, Any]
HistoryPairs = dict[str, list[list[str]]]

# Stands for the user's turn before a greeting.
BEGINNING = "<|BEGIN-VISIBLE-CHAT|>"
# The key of `state` under which the façade finds the way to our own prompt. A deep copy keeps it.
DEFAULT_PROMPT = "longtalk_own_prompt"
SAME_KEYS = (*SamplerSettings.model_fields, "max_new_tokens", "seed")


def state_of(context: HookContext) -> State:
    settings = context.settings
    return {
        **settings.model_dump(include=set(SAME_KEYS)),
        "truncation_length": settings.reserve_tokens,
        "chat_prompt_size": settings.max_prompt_tokens,
        "custom_stopping_strings": ", ".join(json.dumps(stop, ensure_ascii=False) for stop in settings.stop_strings),
        "name1": context.names.user,
        "name2": context.names.assistant,
        "user_bio": settings.user_persona,
        "context": context.system_text,
        "custom_system_message": "",
        "character_menu": context.character_id,
        "unique_id": context.chat_id,
        "mode": "chat" if settings.chat_mode == "transcript" else "chat-instruct",
        "stream": True,
        "history": history_of(context.history),
    }


def context_from(state: Mapping[str, Any], context: HookContext) -> HookContext:
    """`context` with whatever `state` says differently. The prompt limit can only fall."""
    before = state_of(context)
    now = before | dict(state)
    changes = {key: now[key] for key in SAME_KEYS if now[key] != before[key]}
    if now["custom_stopping_strings"] != before["custom_stopping_strings"]:
        changes["stop_strings"] = quoted(now["custom_stopping_strings"])
    limit = min(context.settings.max_prompt_tokens, now["chat_prompt_size"])
    if now["truncation_length"] != before["truncation_length"]:
        limit = min(limit, now["truncation_length"] - now["max_new_tokens"])
    if limit != context.settings.max_prompt_tokens:
        changes["max_prompt_tokens"] = limit
    history = now["history"]["internal"]
    return replace(
        context,
        settings=context.settings.model_copy(update=validated(Settings, changes)),
        names=Speakers(str(now["name1"]), str(now["name2"])),
        system_text="\n\n".join(filter(None, [now["custom_system_message"], now["context"]])),
        history=context.history if history == before["history"]["internal"] else messages_of(history),
    )


def history_of(messages: Sequence[Message]) -> HistoryPairs:
    pairs: list[list[str]] = []
    for message in messages:
        if message.role != "assistant":
            pairs.append([message.content, ""])
        elif pairs and not pairs[-1][1]:
            pairs[-1][1] = message.content
        else:
            pairs.append(["" if pairs else BEGINNING, message.content])
    return {"internal": pairs, "visible": [[said.replace(BEGINNING, ""), reply] for said, reply in pairs]}


def messages_of(pairs: Sequence[Sequence[str]]) -> list[Message]:
    turns = [(Message("user", str(said)), Message("assistant", str(reply))) for said, reply, *_ in pairs]
    return [message for turn in turns for message in turn if message.content not in ("", BEGINNING)]
