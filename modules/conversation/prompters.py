"""Where a prompt builder is put together, for a stored chat or for messages that are handed in."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from ..config.schema import Settings
from ..runtime.models import LoadedModel
from .cast import Brief, Cast
from .characters import Characters
from .given import GivenMessages
from .hooks import ContextSource
from .messages import MessageStore
from .prompts import Prompter
from .records import Chat
from .ruler import Ruler

ruler_of = lru_cache(1)(Ruler)


def prompter_for(
    model: LoadedModel,
    settings: Settings,
    messages: MessageStore | GivenMessages,
    cast: Cast,
    characters: Characters,
    *,
    chat: Chat | None = None,
    instructions: str | None = None,
    sources: Sequence[ContextSource] = (),
) -> Prompter:
    """Whoever brings their own `instructions` gets nothing of the user's system prompt."""
    if instructions is None:
        brief = cast.brief(settings, chat.note if chat else "")
    else:
        brief = cast.brief(settings.model_copy(update={"system_prompt": ""}), note="") if cast.character else Brief()
        brief = replace(brief, instructions="\n\n".join(filter(None, [instructions, brief.instructions])))
    books = characters.lore_of(cast.character) if cast.character else []
    return Prompter(model, ruler_of(model), settings, messages, cast, brief, books, chat.id if chat else "", sources)
