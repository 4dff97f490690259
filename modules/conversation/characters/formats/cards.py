"""Characters as Longtalk, text-generation-webui, Pygmalion, Agnai and Tavern V1, V2 and V3 write them."""

from pathlib import Path
from typing import Any

from ....contracts.errors import BadInput
from ..character import Character
from ..pictures import embedded_card, holds_picture
from .agnai import in_tavern_terms, is_agnai
from .charx import charx_card, holds_archive
from .documents import read_document
from .fields import Fields
from .lorebooks import as_card_book, is_lorebook, read_lorebook

_NAME = ("name", "char_name", "bot", "<|bot|>")
_TEXTS = {
    "nickname": (),
    "creator": (),
    "creator_notes": ("creatorcomment",),
    "description": ("char_persona", "context"),
    "personality": (),
    "scenario": ("world_scenario",),
    "greeting": ("first_mes", "char_greeting"),
    "example_dialogue": ("mes_example",),
    "system_prompt": (),
    "post_history_instructions": (),
}
_SPELLINGS = frozenset({*_TEXTS, *(spelling for spellings in _TEXTS.values() for spelling in spellings)})
_V1_FIELDS = ("name", "description", "personality", "scenario", "first_mes", "mes_example")
# Files of every kind have fields of these names, so they make a card only where there are no others.
_COMMONPLACE = frozenset(
    {"name", "bot", "nickname", "description", "context", "creator", "system_prompt", "tags", "extensions", "data"}
    | {"user", "your_name", "avatar", "lorebook", "linked_lorebooks", "origin", "other_fields", "outer_fields"}
)
_TELLTALE = (_SPELLINGS - _COMMONPLACE) | {
    *("char_name", "alternate_greetings", "character_book", "character_note", "character_version", "talkativeness"),
    *("removed_greeting_ids", "removed_entry_ids"),
}
_NOTE_DEFAULTS = {"depth": 4, "role": "system"}


def is_card(document: Any) -> bool:
    """By shape, as many cards state no version or the wrong one."""
    if not isinstance(document, dict):
        return False
    if str(document.get("spec")).startswith("chara_card") or is_agnai(document):
        return True
    names = _names_in(document)
    return bool(names & _TELLTALE) or (names <= _COMMONPLACE and bool(names & _SPELLINGS))


def without_wrapping(document: Any) -> Any:
    """A card that is all there is in a list, or under one key, as sites and chatbots hand them out."""
    inner = document
    while isinstance(inner, dict | list) and len(inner) == 1 and not is_card(inner):
        (inner,) = inner.values() if isinstance(inner, dict) else inner
    return inner if is_card(inner) else document


def packed_card(path: Path) -> Any:
    """The card in an archive or a picture; None if the file is neither."""
    if holds_archive(path):
        return charx_card(path) or {}
    if not holds_picture(path):
        return None
    with path.open("rb") as file:
        if document := embedded_card(file):
            return document
    raise BadInput(
        "This picture holds no character card; sites often strip it, so look for the original PNG or JSON. "
        "To use it as a character's picture, choose it in the editor on the Characters tab."
    )


def read_card_file(path: Path) -> Character:
    """From a file of any kind that holds a card. It has no id or picture yet."""
    document = read_document(path) if (packed := packed_card(path)) is None else packed
    if is_lorebook(document):
        raise BadInput("This is a lorebook, not a character; move it into the lorebooks folder.")
    return read_card(document, path.stem)


def read_card(document: Any, file_stem: str) -> Character:
    """A card without a name is called after its file."""
    document = without_wrapping(document)
    if not (is_card(document) or (isinstance(document, dict) and {"name", *_SPELLINGS} & _names_in(document))):
        raise BadInput("It holds no character card: it has no name, description or greeting.")
    card, outer_fields = _unwrapped(in_tavern_terms(document) if is_agnai(document) else document)
    texts: dict[str, Any] = {
        name: card.text(name, *spellings) for name, spellings in _TEXTS.items() if name != "description"
    }
    # Pygmalion's persona may come with a context, and both are the description.
    persona, context = card.text("description", "char_persona"), card.text("context")
    lorebook = read_lorebook(card.take("lorebook", "character_book"))
    world = card.rest["extensions"].get("world") if isinstance(card.rest.get("extensions"), dict) else None
    kept = card.part("other_fields").rest
    notes = [card.text("character_note"), _take_note(card.rest), _take_note(kept)]
    return Character(
        character_note=next(filter(None, notes), ""),
        name=card.text(*_NAME).strip() or file_stem,
        tags=card.words("tags"),
        description="\n\n".join(dict.fromkeys(part for part in (persona, context) if part)),
        alternate_greetings=card.texts("alternate_greetings"),
        lorebook=lorebook,
        # SillyTavern names the book that it keeps apart, and may embed a copy of it too.
        linked_lorebooks=card.texts("linked_lorebooks") or ((str(world),) if world and not lorebook.entries else ()),
        removed_greeting_ids=card.numbers("removed_greeting_ids"),
        removed_entry_ids=card.numbers("removed_entry_ids"),
        origin=card.text("origin"),
        outer_fields=card.part("outer_fields").rest | outer_fields,
        other_fields=kept | card.rest,
        **texts,
    )


def as_card(character: Character, version: int) -> dict[str, Any]:
    """Tavern V2 or V3, with V1's fields beside `data` for the programs that read only those."""
    data = {
        "character_version": "",
        "extensions": {},
        **({"group_only_greetings": []} if version == 3 else {}),
        **character.other_fields,
        **{name: getattr(character, name) for name in ("name", "tags", "alternate_greetings", *_TEXTS)},
    }
    data["first_mes"], data["mes_example"] = data.pop("greeting"), data.pop("example_dialogue")
    extensions = data["extensions"] if isinstance(data["extensions"], dict) else {}
    if isinstance(depth_prompt := extensions.get("depth_prompt"), dict) or character.character_note:
        options = depth_prompt if isinstance(depth_prompt, dict) else _NOTE_DEFAULTS
        note = options | {"prompt": character.character_note}
        data["extensions"] = extensions | {"depth_prompt": note}
    if character.lorebook.entries:
        data["character_book"] = as_card_book(character.lorebook)
    return {
        **character.outer_fields,
        **{name: data[name] for name in _V1_FIELDS},
        "spec": f"chara_card_v{version}",
        "spec_version": f"{version}.0",
        "data": data,
    }


def _names_in(document: dict[str, Any]) -> set[str]:
    return {*document, *(document["data"] if isinstance(document.get("data"), dict) else ())}


def _take_note(fields: dict[str, Any]) -> str:
    """SillyTavern's character note. Its depth and role stay among `fields`, for an export."""
    match fields:
        case {"extensions": {"depth_prompt": {"prompt": str(note), **depth_prompt}} as extensions}:
            fields["extensions"] = extensions | {"depth_prompt": depth_prompt}
            return note
    return ""


def _unwrapped(document: dict[str, Any]) -> tuple[Fields, dict[str, Any]]:
    """The card's fields, and the unknown ones beside `data`. A field under `data` wins, even an empty one."""
    outer = Fields(document, "The card")
    outer.take("spec", "spec_version")
    if not isinstance(document.get("data"), dict):
        return outer, {}
    inner = {name: value for name, value in outer.part("data").rest.items() if value is not None}
    known = {*_NAME, *_SPELLINGS, "tags", "alternate_greetings", "character_book"}
    copies = {name: outer.take(name) for name in known & outer.rest.keys()}
    return Fields(copies | inner, "The card"), outer.rest
