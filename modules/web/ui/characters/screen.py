"""The Characters tab: create, edit, duplicate, delete, bring back, export and import."""

import os
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, Literal

from ....contracts.errors import BadInput
from ....conversation.characters import Character
from ...services import Services
from ..live.controls import Widget
from ..live.fields import Field, FieldPath
from ..live.screen import Screen, command
from .editor import CONTROLS, LISTS, Editor, part_widgets, widgets_of
from .imports import Imports

Noun = Literal["greeting", "entry"]


class CharactersScreen(Screen):
    """What has gone is never replaced by its neighbour, which would get the next click or keystroke."""

    name = "characters"

    def __init__(self, services: Services, imports: Imports) -> None:
        super().__init__(services)
        self._characters, self._editor, self._imports = services.characters, Editor(services), imports
        self._picked: str | None = None  # until the tab is first seen
        # Both by the character's id and the list's noun.
        self._picked_parts: dict[tuple[str, str], int | None] = {}
        self._removed_parts: dict[tuple[str, str], list[tuple[int, Any]]] = {}

    def changes(self) -> dict[str, Any]:
        characters, everyone = self._characters, self._characters.all()
        if self._picked is None:
            self._picked = everyone[0].id if everyone else ""
        character = characters.get(self._picked)
        slots: dict[str, dict[str, Any]] = {
            "problems": {"problems": characters.problems(), "folder": characters.folder},
            "report": {"report": self._imports.report},
            "picker": {"widget": _picker(everyone, character)},
            "profile": {
                "character": character,
                "picture": character and character.picture_url(512),
                "is_anyone": bool(everyone),
            },
            "deleted": {"deleted": characters.deleted()},
            "editor": {"form": character and self._form(character)},
        }
        parts = {noun: self._picked_parts.get((self._picked, noun)) for noun in LISTS}
        return {"resume": {"character": self._picked, "parts": parts}, "slots": self._slots.changes(slots)}

    def field(self, path: FieldPath) -> Field:
        match path:
            case ("picked",):
                return Field(self._picked, self.pick)
            case ("picked", str(character), str(noun)):
                return Field(None, partial(self._picked_parts.__setitem__, (character, noun)))
            case ("character", str(character), str(key)) if key in CONTROLS:
                return self._editor.field(character, key)
            case ("link", str(character), str(book)):
                return self._editor.link_field(character, book)
            case (str(noun), str(character), int(part), str(key)) if noun in LISTS and key in LISTS[noun].controls:
                return self._editor.part_field(character, noun, part, key)
        return super().field(path)

    @command
    def resume(self, character: str = "", parts: dict[Noun, int | None] | None = None) -> None:
        self._picked = character or None
        self._picked_parts = {(character, noun): part for noun, part in (parts or {}).items()}

    @command
    def pick(self, character: str | None) -> None:
        self._picked = character or self._picked

    @command
    def create(self, title: str) -> None:
        self.pick(self._characters.save(Character(name=title.strip())).id)

    @command
    def duplicate(self, character: str) -> None:
        self.pick(self._characters.duplicate(self._editor.character(character)).id)

    @command
    def delete(self, character: str) -> None:
        self._editor.edit(character, lambda same: same)  # its chats keep its last name
        self._characters.delete(character)

    @command
    def restore(self, receipt: str) -> None:
        self.pick(self._characters.restore(receipt).id)

    @command
    def add_part(self, character: str, noun: Noun) -> None:
        kind = LISTS[noun]
        changed = self._editor.edit(character, lambda one: kind.parts.add(one, kind.blank))
        self._picked_parts[character, noun] = [*kind.parts.of(changed)][-1]

    @command
    def remove_part(self, character: str, noun: Noun, part: int) -> None:
        parts = LISTS[noun].parts
        removed = parts.get(self._editor.character(character), part)
        self._editor.edit(character, lambda one: parts.remove(one, part))
        self._removed_parts.setdefault((character, noun), []).append((part, removed))

    @command
    def put_back(self, character: str, noun: Noun) -> None:
        if removed := self._removed_parts.get((character, noun)):
            self._editor.edit(character, lambda one: LISTS[noun].parts.put_back(one, *removed[-1]))
            self._picked_parts[character, noun] = removed.pop()[0]

    @command
    def import_folder(self, folder: str) -> None:
        if not (name := folder.strip().strip('"')):  # Windows copies a path with quotes around it
            raise BadInput("Paste the path of the folder first.")
        self.pick(self._imports.run([Path(os.path.expanduser(name))]))  # noqa: PTH111 (Path's raises for an unknown user)

    @command
    def dismiss_report(self) -> None:
        self._imports.dismiss()

    def _form(self, character: Character) -> dict[str, Any]:
        lists = {}
        for noun, kind in LISTS.items():
            key = (character.id, noun)
            if self._picked_parts.get(key) is None:
                self._picked_parts[key] = next(iter(kind.parts.of(character)), None)
            lists[noun] = (*part_widgets(character, noun, self._picked_parts[key]), bool(self._removed_parts.get(key)))
        return {
            "id": character.id,
            "fields": widgets_of(character),
            "lists": lists,
            "links": self._editor.link_widgets(character),
        }


def _picker(everyone: list[Character], picked: Character | None) -> Widget:
    """Where two have one name, their files tell them apart."""
    names = Counter(one.name for one in everyone)
    options = {one.id: one.name if names[one.name] == 1 else f"{one.name} (file {one.id})" for one in everyone}
    options = options if picked or not everyone else {"": "Pick one"} | options
    return Widget(
        "select",
        ("picked",),
        "Character",
        picked.id if picked else "",
        "Changes are saved as you type.",
        options=options,
    )
