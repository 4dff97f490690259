"""The one place where a prompt builder is put together, for a stored chat or for messages that are handed in."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from ...config.chat_settings import STOCK_SYSTEM_PROMPT
from ...config.schema import Settings
from ...runtime.models import LoadedModel
from ..characters import Characters
from ..hooks import ContextSource
from ..records import Chat
from ..storage.messages import MessageStore
from .builder import PromptBuilder
from .in_memory_history import InMemoryHistory
from .participants import Participants, PromptSections
from .token_counter import TokenCounter

token_counter_for = lru_cache(1)(TokenCounter)


def builder_for(
    model: LoadedModel,
    settings: Settings,
    messages: MessageStore | InMemoryHistory,
    participants: Participants,
    characters: Characters,
    *,
    chat: Chat | None = None,
    instructions: str | None = None,
    sources: Sequence[ContextSource] = (),
) -> PromptBuilder:
    """Whoever brings their own `instructions` gets nothing of the user's system prompt."""
    character, counter = participants.character, token_counter_for(model)
    if instructions is None and not character and _is_better_without_system_prompt(model, settings):
        sections = participants.sections(settings.model_copy(update={"system_prompt": ""}), chat.note if chat else "")
    elif instructions is None:
        sections = participants.sections(settings, chat.note if chat else "")
    elif character:
        sections = participants.sections(settings.model_copy(update={"system_prompt": ""}), note="")
        sections = replace(sections, instructions="\n\n".join(filter(None, [instructions, sections.instructions])))
    else:
        sections = PromptSections(instructions)
    books = characters.lore_of(character) if character else []
    return PromptBuilder(
        model, counter, settings, messages, participants, sections, books, chat.id if chat else "", sources
    )


def _is_better_without_system_prompt(model: LoadedModel, settings: Settings) -> bool:
    """Ours would take the place of the template's own, which is what makes SmolLM3 and Ministral think."""
    is_stock = settings.system_prompt == STOCK_SYSTEM_PROMPT and settings.chat_mode == "template"
    return is_stock and bool(model.format.thinking.choices)
