"""The fields of one character. Each is saved by itself and names its character, so a stale tab cannot undo another."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from textwrap import shorten
from typing import Any

from ....contracts.errors import BadInput
from ....conversation.characters import ENTRIES, GREETINGS, Character, Parts
from ....conversation.characters.formats.fields import split_words
from ....conversation.characters.lorebook import LoreEntry
from ...services import Services
from ..live.controls import Kind, Widget
from ..live.fields import AS_IT_IS, Codec, Field, FieldPath

WORDS = Codec(", ".join, lambda line: tuple(split_words(line)))


@dataclass(frozen=True)
class Control:
    label: str
    help: str = ""
    lines: int = 1
    codec: Codec = AS_IT_IS
    kind: Kind = "text"

    def widget(self, path: FieldPath, value: Any) -> Widget:
        return Widget(self.kind, path, self.label, self.codec.show(value), self.help, lines=self.lines)


CONTROLS = {
    "name": Control("Name", "In the lists, and in the chat."),
    "nickname": Control("Nickname", "Optional. {{char}} then stands for it."),
    "tags": Control("Tags", "With commas between them.", codec=WORDS),
    "description": Control(
        "Description", "Looks, past and manner. Write {{char}} for their name and {{user}} for yours.", lines=5
    ),
    "personality": Control("Personality", lines=2),
    "scenario": Control("Scenario", "Where and when the chat takes place.", lines=2),
    "example_dialogue": Control(
        "Example dialogue", "Begin each with <START>. Examples are the first to leave when the prompt is full.", lines=4
    ),
    "system_prompt": Control(
        "Own system prompt", "Replaces yours in chats with this character. {{original}} stands for yours.", lines=2
    ),
    "post_history_instructions": Control(
        "Post-history instructions", "Comes after the whole chat, where a model heeds it most.", lines=2
    ),
    "character_note": Control("Character's note", "A reminder that stands near the end of the chat.", lines=2),
    "creator_notes": Control("Creator's notes", "For people. The model never sees them.", lines=2),
}


@dataclass(frozen=True)
class PartList:
    """One of a character's lists, edited an item at a time, since a lorebook may have hundreds."""

    parts: Parts[Any]
    label: str
    help: str
    blank: Any
    title: Callable[[Any], str]
    controls: Mapping[str, Control]  # the key "" stands for the whole item


LISTS = {
    "greeting": PartList(
        GREETINGS,
        "Greetings",
        "The first opens each new chat, and the others are its swipes (other versions).",
        blank="",
        title=lambda text: text,
        controls={"": Control("Greeting", lines=4)},
    ),
    "entry": PartList(
        ENTRIES,
        "Lorebook (world info)",
        "Facts that the model is told only while the chat is about them.",
        blank=LoreEntry(),
        title=lambda entry: entry.title or ", ".join(entry.keys) or entry.content,
        controls={
            "keys": Control("Keywords", "Any one of them triggers the entry.", codec=WORDS),
            "secondary_keys": Control("Secondary keywords", "Optional. They narrow it down.", codec=WORDS),
            "content": Control("What the model is told", lines=3),
            "enabled": Control("On", kind="checkbox"),
            "constant": Control("Constant (always in)", kind="checkbox"),
            "whole_words": Control("Whole words", kind="checkbox"),
            "case_sensitive": Control("Case-sensitive", kind="checkbox"),
        },
    ),
}


class Editor:
    def __init__(self, services: Services) -> None:
        self._characters, self._chats = services.characters, services.chats

    def character(self, character_id: str) -> Character:
        return self._characters.edit(character_id, lambda same: same)

    def edit(self, character_id: str, change: Callable[[Character], Character]) -> Character:
        self._chats.role_play.sync(character := self._characters.edit(character_id, change))
        return character

    def field(self, character_id: str, key: str) -> Field:
        def change(one: Character, value: Any) -> Character:
            if key == "name" and not value.strip():
                raise BadInput("Give the character a name.")
            return one.renamed(value) if key == "name" else replace(one, **{key: value})

        return self._field(character_id, getattr(self.character(character_id), key), change, CONTROLS[key].codec)

    def part_field(self, character_id: str, noun: str, part_id: int, key: str) -> Field:
        parts = LISTS[noun].parts

        def change(one: Character, value: Any) -> Character:
            return parts.edit(one, part_id, lambda part: replace(part, **{key: value}) if key else value)

        value = _value_in(parts.get(self.character(character_id), part_id), key)
        return self._field(character_id, value, change, LISTS[noun].controls[key].codec)

    def link_field(self, character_id: str, book: str) -> Field:
        def change(one: Character, is_linked: bool) -> Character:
            others = [link for link in one.linked_lorebooks if self._book_id(link) != book]
            return replace(one, linked_lorebooks=(*others, book) if is_linked else tuple(others))

        links = map(self._book_id, self.character(character_id).linked_lorebooks)
        return self._field(character_id, book in links, change, AS_IT_IS)

    def link_widgets(self, character: Character) -> list[Widget]:
        links = [*map(self._book_id, character.linked_lorebooks)]
        books = {book.id: book.name for book in self._characters.lorebooks.all()}
        books |= {link: f"{link} (not imported yet)" for link in links if link not in books}
        return [Widget("checkbox", ("link", character.id, book), name, book in links) for book, name in books.items()]

    def _book_id(self, link: str) -> str:
        """An imported card links to a book by its name."""
        return book.id if (book := self._characters.lorebooks.find(link)) else link

    def _field(
        self, character_id: str, value: Any, change: Callable[[Character, Any], Character], codec: Codec
    ) -> Field:
        return Field(value, lambda new: self.edit(character_id, lambda one: change(one, new)), codec)


def widgets_of(character: Character) -> dict[str, Widget]:
    return {
        key: each.widget(("character", character.id, key), getattr(character, key)) for key, each in CONTROLS.items()
    }


def part_widgets(character: Character, noun: str, part_id: int | None) -> tuple[Widget, list[Widget]]:
    """The list's picker, and the controls of the item that is picked."""
    kind = LISTS[noun]
    parts = kind.parts.of(character)
    options: dict[int | None, str] = {
        key: f"{number}. {shorten(kind.title(part)[:200], 70, placeholder='…') or f'New {noun}'}"
        for number, (key, part) in enumerate(parts.items(), 1)
    }
    is_there = part_id in parts
    options = options if is_there or not parts else {part_id: "Pick one"} | options
    picker = Widget("select", ("picked", character.id, noun), kind.label, part_id, kind.help, options=options)
    return picker, [
        control.widget((noun, character.id, part_id, key), _value_in(parts[part_id], key))
        for key, control in kind.controls.items()
        if is_there and part_id is not None
    ]


def _value_in(part: Any, key: str) -> Any:
    return getattr(part, key) if key else part
