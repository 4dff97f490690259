"""A character's greetings and lorebook entries by id, so that a tab never edits the item that has taken its position.

Items are numbered in the order in which they were added, and a character notes only the ids that were removed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count

from ...contracts.errors import BadInput
from .character import Character
from .lorebook import LoreEntry


@dataclass(frozen=True)
class Parts[Part]:
    """One of the lists. Each change returns a changed character, for `Characters.edit`."""

    noun: str
    _removed_field: str
    _read: Callable[[Character], tuple[Part, ...]]
    _write: Callable[[Character, tuple[Part, ...]], Character]

    def of(self, character: Character) -> dict[int, Part]:
        """By id, in order."""
        removed = self._removed(character)
        return dict(zip((id_ for id_ in count() if id_ not in removed), self._read(character), strict=False))

    def get(self, character: Character, part_id: int) -> Part:
        if part_id not in (parts := self.of(character)):
            raise BadInput(f"This {self.noun} has been removed, perhaps in another tab; add it again to keep it.")
        return parts[part_id]

    def add(self, character: Character, part: Part) -> Character:
        """At the end, so its id is the last of `of`."""
        return self._write(character, (*self._read(character), part))

    def edit(self, character: Character, part_id: int, change: Callable[[Part], Part]) -> Character:
        parts = self.of(character) | {part_id: change(self.get(character, part_id))}
        return self._write(character, tuple(parts.values()))

    def remove(self, character: Character, part_id: int) -> Character:
        self.get(character, part_id)
        parts = {id_: part for id_, part in self.of(character).items() if id_ != part_id}
        return self._holding(character, parts, self._removed(character) | {part_id})

    def put_back(self, character: Character, part_id: int, part: Part) -> Character:
        """At its old position and with its old id. A second time changes nothing."""
        return self._holding(character, {part_id: part} | self.of(character), self._removed(character) - {part_id})

    def _removed(self, character: Character) -> set[int]:
        return set(getattr(character, self._removed_field))

    def _holding(self, character: Character, parts: dict[int, Part], removed: set[int]) -> Character:
        changed = self._write(character, tuple(parts[id_] for id_ in sorted(parts)))
        return replace(changed, **{self._removed_field: tuple(sorted(removed))})  # type: ignore[arg-type]


# The first is the card's `greeting`, so there is always one, though it may be blank.
GREETINGS: Parts[str] = Parts(
    "greeting",
    "removed_greeting_ids",
    lambda one: (one.greeting, *one.alternate_greetings),
    lambda one, texts: replace(one, greeting=next(iter(texts), ""), alternate_greetings=texts[1:]),
)
ENTRIES: Parts[LoreEntry] = Parts(
    "lorebook entry",
    "removed_entry_ids",
    lambda one: one.lorebook.entries,
    lambda one, entries: replace(one, lorebook=replace(one.lorebook, entries=entries)),
)
