"""The characters of one import: which are here already, which picture is whose, and whom each chat is with."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..config.paths import as_disks_compare
from ..contracts.errors import BadInput
from ..conversation.characters import Character, Characters, pictures
from ..conversation.characters.formats.cards import as_card, read_card
from ..conversation.characters.formats.charx import charx_extras, charx_picture, holds_archive
from ..conversation.characters.formats.documents import DOCUMENTS, read_bytes
from ..conversation.characters.library import fingerprint
from ..conversation.characters.lorebook import LoreEntry
from ..conversation.records import check_length
from .left_behind import unused_in
from .results import Outcome, Result, counted, imported_if


class CharacterIndex:
    def __init__(self, characters: Characters, paths: Sequence[Path]) -> None:
        self._characters = characters
        self._documents = {path.with_suffix(""): path for path in paths if path.suffix.lower() in DOCUMENTS}
        self._known = {digest: one for one in characters.all() for digest in (one.origin, fingerprint(one)) if digest}
        self._not_yet_exported: dict[str, list[Character]] = {}
        for one in characters.all():
            self._not_yet_exported.setdefault(one.name, []).append(one)
        self._by_file_stem: dict[str, Character] = {}

    def save(self, path: Path, card: Character) -> Result:
        for greeting in card.greetings:
            check_length(greeting, "A greeting")
        digest = fingerprint(card)
        known = (
            self._known.get(digest) or self._exported_as(digest, card.name) or self._imported_by_the_first_release(card)
        )
        character, notes = known or replace(card, origin=digest), [*unused_in(card)]
        if holds_archive(path) and (extras := charx_extras(path)):
            notes.append(f"Beside the card and its main picture it holds {counted(extras, 'file')}, left behind.")
        picture = None
        if not character.picture:
            try:
                picture = pictures.as_png(data) if (data := _picture_of(path, card)) else None
            except BadInput as error:
                notes.append(f"Its picture was left out. {error}")
        if not known or picture:
            character = self._characters.save(character, picture)
        self._known[digest] = self._by_file_stem[path.stem] = character
        if not known and character.id != card.name:
            notes.append(f"Its file is {character.id}.yaml.")
        entries = len(card.lorebook.entries)
        facts = {
            "name": card.name,
            "greeting": card.greeting,
            "alternate_greetings": sum(bool(text.strip()) for text in card.alternate_greetings),
            "lorebook_entries": entries,
        }
        parts = [card.name, counted(len(card.greetings), "greeting")]
        parts += [counted(entries, "lorebook entry", "lorebook entries")] if entries else []
        return Result(path, "character", imported_if(not known), ", ".join(parts), facts, tuple(notes), character.id)

    def _exported_as(self, digest: str, name: str) -> Character | None:
        """An export reads back as another card than the one that is here, as it takes in the shared lorebooks."""
        for one in self._not_yet_exported.pop(name, ()):
            card = json.loads(json.dumps(as_card(self._characters.with_all_lore(one), 3)))
            self._known.setdefault(fingerprint(read_card(card, name)), one)
        return self._known.get(digest)

    def _imported_by_the_first_release(self, card: Character) -> Character | None:
        """Its `origin` leaves out what that release did not read, so that is compared by itself."""
        known = self._known.get(fingerprint(card, without=("character_note", "probability", "groups", "delay")))
        return known if known and _note_and_activation(known) == _note_and_activation(card) else None

    def as_picture(self, path: Path) -> Result | None:
        """A picture without a card is no fault where a file of the same name comes with it."""
        if not pictures.is_picture(path) or not (owner := self._documents.get(path.with_suffix(""))):
            return None
        if holds_archive(path) or not pictures.holds_picture(path):
            return None
        with path.open("rb") as file:
            if pictures.embedded_card(file):
                return None
        summary = f"It holds no character card, and is taken as the picture for {owner.name}."
        return Result(path, "picture", Outcome.NOTHING, summary, {"file": str(path), "note": summary})

    def find(self, file_stem: str | None, name: str | None, exported_id: str | None = None) -> Character | None:
        """Both programs file chats under the stem of the card's file, which tells two of one name apart."""
        if (exported := self._characters.get(exported_id or "")) and exported.name == name:
            return exported
        if file_stem in self._by_file_stem:
            return self._by_file_stem[file_stem]
        names = [as_disks_compare(word) for word in (name, file_stem) if word]
        candidates = (*self._by_file_stem.values(), *self._known.values())
        by_name = (one for word in names for one in candidates if as_disks_compare(one.name) == word)
        by_nickname = (one for one in candidates if as_disks_compare(one.nickname) in names)
        return next(by_name, None) or next(by_nickname, None)


def _note_and_activation(card: Character) -> object:
    activation = {(entry.probability, entry.groups, entry.delay) for entry in (LoreEntry(), *card.lorebook.entries)}
    return card.character_note, activation


def _picture_of(path: Path, card: Character) -> bytes | None:
    if holds_archive(path):
        return charx_picture(path, card.other_fields.get("assets"))
    if pictures.holds_picture(path):
        return read_bytes(path)
    siblings = (sibling for sibling in map(path.with_suffix, pictures.SUFFIXES) if sibling != path)
    return next((read_bytes(sibling) for sibling in siblings if os.path.isfile(sibling)), None)
