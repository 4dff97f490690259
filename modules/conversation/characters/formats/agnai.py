"""Agnai's characters, in the words of a Tavern card."""

from typing import Any

from .fields import Fields

_TAVERN_NAMES = {
    "description": "creator_notes",  # Agnai's is the blurb in its gallery
    "sampleChat": "mes_example",
    "systemPrompt": "system_prompt",
    "postHistoryInstructions": "post_history_instructions",
    "alternateGreetings": "alternate_greetings",
    "characterBook": "character_book",
    "characterVersion": "character_version",
}


def is_agnai(document: dict[str, Any]) -> bool:
    return isinstance(persona := document.get("persona"), dict) and "attributes" in persona


def in_tavern_terms(document: dict[str, Any]) -> dict[str, Any]:
    card = Fields({_TAVERN_NAMES.get(name, name): value for name, value in document.items()}, "The character")
    traits = card.part("persona").part("attributes")
    lines = [traits.text("text"), *(f"{name}: {', '.join(traits.texts(name))}" for name in [*traits.rest])]
    note = card.part("insert").text("prompt")
    return card.rest | {"description": "\n".join(filter(None, lines)), "character_note": note}
