"""The fields of one character. Each edit is saved by itself, so a stale tab cannot undo the others."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gradio as gr

from ...conversation.characters import Character, Characters
from ...conversation.characters.fields import split_words
from ...conversation.lorebook import LoreEntry
from .character_parts import PartList, save_edits
from .controls import Field, section

NOBODY = Character(name="")


class CharacterForm:
    def __init__(self, characters: Characters, shown_id: gr.Textbox) -> None:
        """`shown_id` changes together with the fields, so an edit always goes to the character that it was made to."""
        self._characters, self._shown_id = characters, shown_id
        self._fields: list[Field] = []
        with section("Who they are"):
            with gr.Row():
                self.name = self._add(_text("name", "Name"))
                self._add(_words("tags", "Tags", placeholder="With commas between them"))
            info = "Looks, past and manner. Write {{char}} for their name and {{user}} for yours."
            self._add(_text("description", "Description", info, lines=5))
            self._add(_text("personality", "Personality", lines=2))
            self._add(_text("scenario", "Scenario", "Where and when the chat takes place.", lines=2))
        with section("How they talk"):
            self._greetings = self._add_greetings()
            info = "Begin each example with <START>. Examples are the first to leave when the prompt is full."
            self._add(_text("example_dialogue", "Example dialogue", info, lines=4))
        with section("What they know"):
            self._entries = self._add_lore()
            info = "Books that you have imported. Any number of characters can use one."
            self._books = gr.Dropdown([], multiselect=True, label="Shared lorebooks", info=info, interactive=True)
            self._add(Field("linked_lorebooks", self._books, list, lambda ids: tuple(ids or ())))
        with section("Instructions and notes"):
            info = "Replaces yours in chats with this character. {{original}} stands for yours."
            self._add(_text("system_prompt", "Own system prompt", info, lines=2))
            info = "Comes after the whole chat, where a model heeds it most."
            self._add(_text("post_history_instructions", "Post-history instructions", info, lines=2))
            self._add(_text("creator_notes", "Notes", "For people. The model never sees them.", lines=2))

    @property
    def components(self) -> list[Any]:
        return [*(field.component for field in self._fields), *self._greetings.components, *self._entries.components]

    def showing(self, character: Character) -> dict[Any, Any]:
        updates = {field.component: field.showing(getattr(character, field.key)) for field in self._fields}
        books = {book.id: book.name for book in self._characters.lorebooks.all()}
        for link in character.linked_lorebooks:
            books.setdefault(link, link if self._characters.lorebooks.find(link) else f"{link} (not imported yet)")
        updates[self._books]["choices"] = [(name, book_id) for book_id, name in books.items()]
        return updates | self._greetings.showing(character) | self._entries.showing(character)

    def _add(self, field: Field) -> Any:
        self._fields.append(field)
        save_edits(field, self._characters, [self._shown_id], lambda one, value: replace(one, **{field.key: value}))
        return field.component

    def _add_greetings(self) -> PartList[str]:
        return PartList(
            self._characters,
            self._shown_id,
            noun="greeting",
            label="Greetings",
            info="The first opens each new chat, and the others are its versions.",
            blank="",
            read=lambda one: (one.greeting, *one.alternate_greetings),
            write=lambda one, texts: replace(one, greeting=next(iter(texts), ""), alternate_greetings=texts[1:]),
            title=lambda text: text,
            add_fields=lambda: [Field("", gr.Textbox(label="Greeting", show_label=False, lines=4, interactive=True))],
        )

    def _add_lore(self) -> PartList[LoreEntry]:
        return PartList(
            self._characters,
            self._shown_id,
            noun="entry",
            label="Lorebook",
            info="Facts that the model is told only while the chat is about them.",
            blank=LoreEntry(),
            read=lambda one: one.lorebook.entries,
            write=lambda one, entries: replace(one, lorebook=replace(one.lorebook, entries=entries)),
            title=lambda entry: entry.title or ", ".join(entry.keys) or entry.content,
            add_fields=_add_entry_fields,
        )


def _add_entry_fields() -> Sequence[Field]:
    with gr.Row():
        keys = _words("keys", "Keywords", "Any one of them brings the entry in.")
        secondary = _words("secondary_keys", "Secondary keywords", "Optional. They narrow it down.")
    content = _text("content", "What the model is told", lines=3)
    switches = {"enabled": "On", "constant": "Always", "whole_words": "Whole words", "case_sensitive": "Exact capitals"}
    with gr.Row(elem_classes="switches"):
        flags = [
            Field(key, gr.Checkbox(label=label, interactive=True, min_width=60)) for key, label in switches.items()
        ]
    return [keys, secondary, content, *flags]


def _text(key: str, label: str, info: str | None = None, lines: int = 1) -> Field:
    most = 1 if lines == 1 else 18
    return Field(
        key, gr.Textbox(label=label, info=info, lines=lines, max_lines=most, interactive=True, autoscroll=False)
    )


def _words(key: str, label: str, info: str | None = None, placeholder: str | None = None) -> Field:
    box = gr.Textbox(label=label, info=info, placeholder=placeholder, max_lines=1, interactive=True)
    return Field(key, box, ", ".join, lambda line: tuple(split_words(line)))
