"""Facts that enter the prompt only while the chat is about them."""

import math
import time
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from random import Random
from typing import Any

import regex

RECURSION_ROUNDS = 8
# A card's regular expressions are a stranger's code. One that takes longer than this does not match.
PATTERN_SECONDS, ALL_PATTERNS_SECONDS = 0.05, 0.5
MAX_PATTERN_CHARS, MAX_PATTERN_REPEATS = 1000, 10_000

_PATTERN_KEY = regex.compile(r"/(?P<pattern>.+)/(?P<flags>[gimsuy]*)", regex.DOTALL)
_PATTERN_FLAGS = {"i": regex.IGNORECASE, "m": regex.MULTILINE, "s": regex.DOTALL}
_DECORATORS = regex.compile(r"\s*+(?:@@++(?P<name>\w++)[^\S\n]*+(?P<value>.*+)\s*+)++")
# These scripts put no space around a word, so beside their letters any index is a word's edge.
_SPACED_LETTER = regex.compile(r"(?V1)[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}ー_]]")


class SelectiveLogic(StrEnum):
    """How many of an entry's secondary keys must appear beside one of its keys. In SillyTavern's order."""

    ANY = "any"
    NOT_ALL = "not all"
    NONE = "none"
    ALL = "all"


@dataclass(frozen=True)
class LoreEntry:
    keys: tuple[str, ...] = ()
    content: str = ""
    title: str = ""
    enabled: bool = True
    constant: bool = False  # needs no key
    secondary_keys: tuple[str, ...] = ()
    selective: bool = True  # whether the secondary keys count
    needs: SelectiveLogic = SelectiveLogic.ANY
    case_sensitive: bool = False
    whole_words: bool = True
    scan_depth: int | None = None  # instead of the book's
    order: int = 100
    priority: int | None = None  # instead of `order`, when not everything fits
    exclude_recursion: bool = False  # other entries cannot trigger it
    prevent_recursion: bool = False  # it triggers no others
    probability: int = 100  # in percent, on each turn that calls for it
    groups: tuple[str, ...] = ()  # of the entries of one group, one is drawn
    delay: int = 0  # how many messages the chat must have first
    other_fields: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_always_there(self) -> bool:
        """Only such an entry can go at the start of the prompt without costing the KV cache."""
        return self.constant and self.probability >= 100 and not self.groups


@dataclass(frozen=True)
class Lorebook:
    name: str = ""
    entries: tuple[LoreEntry, ...] = ()
    scan_depth: int = 4  # how many of the newest messages are searched
    recursive: bool = False  # whether one entry's content can trigger another
    other_fields: Mapping[str, Any] = field(default_factory=dict)
    # Only a book in a file of its own has these; see Character.
    id: str = ""
    origin: str = ""


def scan_depth(books: Sequence[Lorebook]) -> int:
    """How many of the newest messages `triggered` looks at."""
    return max((_depth(book, entry) for book in books for entry in map(_undecorated, book.entries)), default=0)


def triggered(
    books: Sequence[Lorebook], messages: Sequence[str], length: int | None = None, seed: str = ""
) -> list[LoreEntry]:
    """The entries that `messages` (oldest first) call for. Those that matter most come first.

    They are the newest of a chat of `length` messages. One `seed` and `length` always draw the same entries.
    """
    deadline = time.monotonic() + ALL_PATTERNS_SECONDS
    length = len(messages) if length is None else length
    random = Random(f"{seed} {length}".encode(errors="replace"))
    waiting = [
        (book, entry)
        for book in books
        for entry in map(_undecorated, book.entries)
        if entry.enabled
        and entry.content.strip()
        and entry.delay <= length
        and random.random() * 100 < entry.probability
    ]
    taken_groups: set[str] = set()
    found: list[LoreEntry] = []
    lore: list[str] = []
    for _ in range(RECURSION_ROUNDS):
        depths = {_depth(book, entry) for book, entry in waiting}
        texts = {depth: _Text([*messages[max(len(messages) - depth, 0) :], *lore], deadline) for depth in depths}
        hits = [entry for book, entry in waiting if entry.constant or texts[_depth(book, entry)].triggers(entry)]
        done = {id(entry) for entry in hits}
        hits = _one_of_each_group(hits, taken_groups, random)
        found += sorted(hits, key=_importance, reverse=True)
        new_lore = [entry.content for entry in hits if not entry.prevent_recursion]
        if not new_lore:
            break
        lore += new_lore
        waiting = [
            (book, entry)
            for book, entry in waiting
            if book.recursive and not (id(entry) in done or entry.exclude_recursion)
        ]
    return found


def _undecorated(entry: LoreEntry) -> LoreEntry:
    """Character Card V3 puts options in `@@` lines before the text. Those that we lack are ignored, as it asks."""
    if not (lines := _DECORATORS.match(entry.content)):
        return entry
    decorators = dict(zip(lines.captures("name"), map(str.strip, lines.captures("value")), strict=True))
    numbers = {name: int(value) for name, value in decorators.items() if regex.fullmatch("[0-9]{1,9}", value)}
    return replace(
        entry,
        content=entry.content[lines.end() :],
        constant=entry.constant or "activate" in decorators,
        enabled=entry.enabled and ("activate" in decorators or "dont_activate" not in decorators),
        delay=max(entry.delay, 2 * numbers.get("activate_only_after", 0)),  # it counts replies
        scan_depth=numbers.get("scan_depth", entry.scan_depth),
    )


def _one_of_each_group(hits: Sequence[LoreEntry], taken_groups: set[str], random: Random) -> list[LoreEntry]:
    """In their order. Their groups join `taken_groups`."""
    losers = set()
    for entry in random.sample(hits, len(hits)):
        if taken_groups.isdisjoint(entry.groups):
            taken_groups.update(entry.groups)
        else:
            losers.add(id(entry))
    return [entry for entry in hits if id(entry) not in losers]


def _depth(book: Lorebook, entry: LoreEntry) -> int:
    return book.scan_depth if entry.scan_depth is None else entry.scan_depth


def _importance(entry: LoreEntry) -> tuple[bool, int]:
    return entry.constant, entry.order if entry.priority is None else entry.priority


class _Text:
    """What is searched for keys."""

    def __init__(self, parts: Sequence[str], deadline: float) -> None:
        self._text = "\n".join(parts)
        self._plain = _plain(self._text)
        self._folded = self._plain.casefold()
        self._deadline = deadline

    def triggers(self, entry: LoreEntry) -> bool:
        if not any(self._holds(key, entry) for key in entry.keys):
            return False
        if not (entry.selective and entry.secondary_keys):
            return True
        seen = [self._holds(key, entry) for key in entry.secondary_keys]
        is_met = {
            SelectiveLogic.ANY: any(seen),
            SelectiveLogic.ALL: all(seen),
            SelectiveLogic.NONE: not any(seen),
            SelectiveLogic.NOT_ALL: not all(seen),
        }
        return is_met[entry.needs]

    def _holds(self, key: str, entry: LoreEntry) -> bool:
        if written := _PATTERN_KEY.fullmatch(key):
            return self._matches(written["pattern"], written["flags"])
        text, key = (self._plain, _plain(key)) if entry.case_sensitive else (self._folded, _plain(key).casefold())
        start = text.find(key) if key else -1
        while start >= 0:
            if not entry.whole_words or (_is_word_edge(text, start) and _is_word_edge(text, start + len(key))):
                return True
            start = text.find(key, start + 1)
        return False

    def _matches(self, pattern: str, flags: str) -> bool:
        if time.monotonic() > self._deadline or not _compiles_quickly(pattern):
            return False
        options = sum(option for letter, option in _PATTERN_FLAGS.items() if letter in flags)
        try:
            return bool(regex.search(pattern, self._text, options, timeout=PATTERN_SECONDS))
        except regex.error, TimeoutError, RecursionError, MemoryError:
            return False


def _plain(text: str) -> str:
    """An accent may be a character of its own, a space a no-break one, and a letter a full-width one."""
    return unicodedata.normalize("NFKC", text)


def _is_word_edge(text: str, index: int) -> bool:
    return index == 0 or not (_SPACED_LETTER.match(text, index - 1) and _SPACED_LETTER.match(text, index))


def _compiles_quickly(pattern: str) -> bool:
    """The timeout does not cover compiling, which unrolls counted repeats. Verbose mode could hide a count."""
    if len(pattern) > MAX_PATTERN_CHARS or regex.search(r"\(\?\w*x", pattern):
        return False
    return math.prod(int(count) or 1 for count in regex.findall(r"\{(\d+)", pattern)) <= MAX_PATTERN_REPEATS
