"""The user's characters and lorebooks. The files are the truth: whatever is dropped among them appears."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ...config.paths import as_disks_compare
from ...contracts.errors import BadInput
from ...contracts.signal import Signal
from . import pictures
from .character import Character
from .folder import Folder
from .formats.cards import as_card, read_card_file
from .formats.documents import DOCUMENTS, read_bytes, read_document
from .formats.fields import as_document
from .formats.lorebooks import as_one_book, is_lorebook, read_lorebook
from .formats.plain_yaml import as_yaml
from .lorebook import Lorebook
from .starters import add_starters
from .trash import Deleted, Trash


class Characters:
    def __init__(self, folder: Path, changed: Signal, is_known: Callable[[str], bool] = lambda _: False) -> None:
        """Lorebooks that stand alone are in a folder within `folder`. `is_known`: does a chat refer to this id?"""
        self.folder = folder
        self.lorebooks = Lorebooks(folder / "lorebooks", changed)
        self._files = _character_folder(folder)
        self._trash = Trash(self._files, _character_folder)
        self._changed, self._is_known = changed, is_known
        self.batch = self._files.batch

    def add_starters(self) -> None:
        add_starters(self.folder)

    def all(self) -> list[Character]:
        """In the order of their names."""
        return self._files.all()

    def get(self, character_id: str) -> Character | None:
        return self._files.get(character_id)

    def find(self, name: str) -> Character:
        """By id, else by name in any case."""
        if character := self._files.find(name):
            return character
        known = ", ".join(character.name for character in self.all()[:20]) or "none"
        raise BadInput(
            " ".join([f"There is no character named {name}. {self.folder} has: {known}.", *self.problems()[:3]])
        )

    def problems(self) -> list[str]:
        """A line for each file that cannot be read."""
        cards = (
            [name for name in names if not name.lower().endswith(pictures.SUFFIXES)] for names in self._files.names()
        )
        hidden = [f"{name}: It is hidden by {names[0]}; rename one of them." for names in cards for name in names[1:]]
        return self._files.problems() + hidden + self.lorebooks.problems()

    def lore_of(self, character: Character) -> list[Lorebook]:
        """Its own book, and those linked to it that exist."""
        books = [character.lorebook, *map(self.lorebooks.find, character.linked_lorebooks)]
        return [book for book in books if book and book.entries]

    def save(self, character: Character, picture: bytes | None = None) -> Character:
        """One without an id gets a file of its own, whatever its name. Without `picture` it keeps the one it has."""
        if not character.name.strip():
            raise BadInput("Give the character a name.")
        png = picture and pictures.as_png(picture)
        with self._files.lock:
            stem = character.id or self._new_id(character.name)
            before = self._files.of(stem)
            old_pictures = [path for path in before if pictures.is_picture(path)]
            self._files.write(f"{stem}.yaml", as_yaml(as_document(character, without=("id", "picture"))))
            if before and before[0].suffix.lower() != ".yaml" and before[0] not in old_pictures:
                self._trash.discard(before[:1], "replaced")  # a card that was dropped here
            if png:
                self._trash.discard(old_pictures, "replaced")
                self._files.write(f"{stem}.png", png)
            saved = self.find(stem)
        self._changed.send()
        return saved

    def edit(
        self, character_id: str, change: Callable[[Character], Character], picture: bytes | None = None
    ) -> Character:
        """`change` is given what is on the disk now, so two tabs that edit different fields keep both edits."""
        with self._files.lock:
            if not (character := self.get(character_id)):
                raise BadInput("This character has been deleted, or its file cannot be read; pick another.")
            changed = change(character)
            return self.save(changed, picture) if picture or changed != character else character

    def duplicate(self, character: Character) -> Character:
        copy = replace(character, id="", origin="", name=f"{character.name} (copy)")
        return self.save(copy, read_bytes(character.picture) if character.picture else None)

    def delete(self, character_id: str) -> str:
        """Its chats stay. Returns the receipt that `restore` takes."""
        with self._files.lock:
            if not (paths := self._files.of(character_id)):
                raise BadInput("This character has been deleted already.")
            receipt = self._trash.discard(paths, "deleted")
        self._changed.send()
        return receipt

    def deleted(self) -> list[Deleted]:
        """Newest first."""
        return self._trash.characters()

    def restore(self, receipt: str) -> Character:
        character = self.find(self._trash.restore(receipt, self._new_id))
        self._changed.send()
        return character

    def with_all_lore(self, character: Character) -> Character:
        """As it is exported: the entries of linked books have joined its own."""
        books = self.lore_of(character)
        return replace(character, lorebook=as_one_book(books)) if books else character

    def export_png(self, character: Character) -> bytes:
        whole = self.with_all_lore(character)
        png = pictures.as_png(read_bytes(character.picture)) if character.picture else pictures.blank_png()
        return pictures.with_cards(png, {"chara": as_card(whole, 2), "ccv3": as_card(whole, 3)})

    def _new_id(self, name: str) -> str:
        """Never one that has been given out, or the newcomer would take over another's chats."""
        discarded = self._trash.stems()
        return self._files.free_stem(name, lambda stem: as_disks_compare(stem) in discarded or self._is_known(stem))


class Lorebooks:
    """Books that any number of characters can be linked to."""

    def __init__(self, folder: Path, changed: Signal) -> None:
        self._files = Folder(folder, (*DOCUMENTS, ".lorebook"), _read_lorebook)
        self._changed = changed
        self.all, self.find, self.problems = self._files.all, self._files.find, self._files.problems

    def add(self, book: Lorebook, stem: str) -> None:
        """In a new file, as near to `stem` as is free."""
        # Even an empty list is written, as that field is what makes the file a lorebook.
        document = as_document(book, without=("id",)) | {"entries": as_document(book.entries)}
        with self._files.lock:
            self._files.write(f"{self._files.free_stem(stem)}.yaml", as_yaml(document))
        self._changed.send()


def fingerprint(item: Character | Lorebook, without: tuple[str, ...] = ()) -> str:
    """Of what it says. Other programs rewrite their own fields, such as the date of the last chat, all the time."""
    local = ("id", "picture", "origin", "removed_greeting_ids", "removed_entry_ids")
    content = as_document(item, without=(*without, *local, "other_fields", "outer_fields"))
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:20]


def _character_folder(path: Path) -> Folder[Character]:
    return Folder(path, (*DOCUMENTS, ".charx", *pictures.SUFFIXES), _read_character)


def _read_character(paths: Sequence[Path]) -> Character:
    return replace(read_card_file(paths[0]), id=paths[0].stem, picture=next(filter(pictures.is_picture, paths), None))


def _read_lorebook(paths: Sequence[Path]) -> Lorebook:
    document = read_document(paths[0])
    if not is_lorebook(document):
        raise BadInput("It holds no lorebook: it has no `entries`.")
    return replace(read_lorebook(document, paths[0].stem), id=paths[0].stem)
