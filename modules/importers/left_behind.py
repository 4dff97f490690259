"""Names what a file holds and Longtalk does not use. A field is named unless it is known to be mere bookkeeping."""

from collections.abc import Iterable

from ..conversation.characters import Character
from ..conversation.characters.formats.fields import Fields, abbreviated

MOST_NAMES = 10

_BOOKKEEPING = frozenset(
    {"_id", "id", "kind", "name", "version", "metadata", "source", "userId", "createdAt", "updatedAt", "avatar"}
    # Of cards
    | {"chat", "create_date", "creation_date", "modification_date", "character_version", "talkativeness", "fav"}
    | {"world", "chub", "culture", "extensions", "depth_prompt", "assets", "json_data", "user", "your_name"}
    # Of chats
    | {"user_name", "integrity", "chat_id_hash", "main_chat", "api", "gen_started", "gen_finished", "swipe_info"}
    | {"force_avatar", "original_avatar", "reasoning_type", "type", "chatId", "characterId", "handle", "adapter"}
    | {"visible", "data_visible"}
)


def left_behind(names: Iterable[str], lead: str = "These fields stayed behind") -> tuple[str, ...]:
    """A note, if there is anything to name."""
    named = [abbreviated(name).strip('"') for name in dict.fromkeys(names) if name not in _BOOKKEEPING]
    more = f" and {len(named) - MOST_NAMES:,} more" if len(named) > MOST_NAMES else ""
    return (f"{lead}: {', '.join(named[:MOST_NAMES])}{more}.",) if named else ()


def unused_in(card: Character) -> tuple[str, ...]:
    parts = (card.outer_fields, card.other_fields, card.other_fields.get("extensions"))
    names = [name for part in parts if isinstance(part, dict) for name in Fields(part, "The card").unread()]
    return left_behind(names, "These fields have no effect here, and are kept for export")
