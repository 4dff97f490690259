"""Which characters a search finds, and in what order."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from longtalk.plugins import Character

_ACCENTS = re.compile("[\u0300-\u036f]+")


@dataclass(frozen=True)
class Entry:
    """A character's words, ready to be compared."""

    character: Character
    name: str
    tags: frozenset[str]
    everything: str


class Index:
    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {}

    def find(self, characters: Sequence[Character], query: str, tag: str) -> list[Character]:
        """Those that have the tag and every word. Matches in the name come first, then those in the tags."""
        words, tag = plain(query).split(), plain(tag)
        if not (words or tag):
            return list(characters)
        self._entries = entries = {character.id: self._entry_for(character) for character in characters}
        found = [
            entry
            for entry in entries.values()
            if (not tag or tag in entry.tags) and all(word in entry.everything for word in words)
        ]
        found.sort(key=lambda entry: -sum(2 * (word in entry.name) + (word in entry.tags) for word in words))
        return [entry.character for entry in found]

    def _entry_for(self, character: Character) -> Entry:
        if (known := self._entries.get(character.id)) and known.character is character:
            return known
        texts = (character.name, *character.tags, character.creator, character.creator_notes, character.description)
        return Entry(character, plain(character.name), frozenset(map(plain, character.tags)), plain("\n".join(texts)))


def commonest_tags(characters: Sequence[Character], count: int) -> list[str]:
    tags = Counter(tag.lower() for character in characters for tag in character.tags)
    return [tag for tag, _ in tags.most_common(count)]


def plain(text: str) -> str:
    """Without capitals and accents, so that "zoe" finds Zoë."""
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))
