import time
from collections import Counter

import pytest

from modules.conversation.characters.formats.lorebooks import as_card_book, read_lorebook
from modules.conversation.characters.lorebook import Lorebook, LoreEntry, SelectiveLogic, scan_depth, triggered


def fires(text, *keys, **options):
    return bool(triggered([Lorebook(entries=(LoreEntry(keys, "lore", **options),))], [text]))


def contents(book, *messages):
    return [entry.content for entry in triggered([book], messages)]


@pytest.mark.parametrize(
    ("key", "text", "options", "expected"),
    [
        ("cat", "The CAT's tail", {}, True),
        ("cat", "Concatenate the category", {}, False),
        ("cat", "Concatenate the cat", {}, True),
        ("cat", "Concatenate", {"whole_words": False}, True),
        ("cat", "_cat_", {}, True),
        ("Rose", "a rose", {"case_sensitive": True}, False),
        ("cafe\u0301 noir", "Café\xa0noir", {"case_sensitive": False}, True),
        ("café", "cafe\u0301", {"case_sensitive": True}, True),
        ("C++", "I like c++!", {}, True),
        ("кот", "Это Кот.", {}, True),
        ("кот", "который", {}, False),
        ("竜", "あの竜は大きい", {}, True),
        ("서울", "서울에서", {}, True),
        ("/drag(on|ons)\\b/i", "Two DRAGONS", {}, True),
        ("/dragon/", "Two DRAGONS", {}, False),
        ("/(/", "(", {}, False),
        ("cat", "cat", {"enabled": False}, False),
        ("cat", "dog", {"constant": True}, True),
        ("cat", "dog", {"constant": True, "enabled": False}, False),
        ("cat", "cat", {"secondary_keys": ("dog",), "selective": False}, True),
    ],
)
def test_keys(key, text, options, expected):
    assert fires(text, key, **options) is expected


@pytest.mark.parametrize(
    ("needs", "expected"),
    [
        (SelectiveLogic.ANY, [False, True, True]),
        (SelectiveLogic.ALL, [False, False, True]),
        (SelectiveLogic.NONE, [True, False, False]),
        (SelectiveLogic.NOT_ALL, [True, True, False]),
    ],
)
def test_secondary_keys(needs, expected):
    texts = ("cat", "cat red", "cat red big")
    assert [fires(text, "cat", secondary_keys=("red", "big"), needs=needs) for text in texts] == expected


def test_only_the_newest_messages_are_searched():
    entries = (
        LoreEntry(("a",), "usual"),
        LoreEntry(("a",), "deep", scan_depth=3),
        LoreEntry(("c",), "no", scan_depth=0),
    )
    book = Lorebook(entries=entries, scan_depth=2)

    assert contents(book, "a", "b", "c") == ["deep"]
    assert scan_depth([book]) == 3


def test_constant_entries_come_first_and_then_the_highest_priority():
    entries = (
        LoreEntry(("a",), "low", order=1),
        LoreEntry(("a",), "raised", order=0, priority=500),
        LoreEntry(("a",), "high", order=200),
        LoreEntry((), "constant", constant=True, order=0),
    )
    assert contents(Lorebook(entries=entries), "a") == ["constant", "raised", "high", "low"]


def test_entries_trigger_each_other_only_where_the_book_allows_it():
    entries = (
        LoreEntry(("king",), "has a sword"),
        LoreEntry(("sword",), "of the king, from a lake", order=900, prevent_recursion=True),
        LoreEntry(("lake",), "is cold"),
        LoreEntry(("sword",), "is sharp", exclude_recursion=True),
    )
    assert contents(Lorebook(entries=entries), "king") == ["has a sword"]
    assert contents(Lorebook(entries=entries, recursive=True), "king") == ["has a sword", "of the king, from a lake"]


def test_no_pattern_holds_up_a_reply_or_the_plain_keys():
    slow = ["/((a{999}){999}){999}/", "/(?x)(a{9 999}){9 999}/", "/(?R)/", *["/(a|aa)+$/"] * 200]
    book = Lorebook(entries=(*(LoreEntry((key,), "slow") for key in slow), LoreEntry(("cat",), "plain")))
    started = time.monotonic()

    assert contents(book, "a" * 200 + "! cat") == ["plain"]
    assert time.monotonic() - started < 3


@pytest.mark.parametrize(
    ("content", "messages", "expected"),
    [
        ("@@activate\nlore", ["dog"], ["lore"]),
        ("@@dont_activate\r\nlore", ["cat"], []),
        ("@@depth 2\n@@@role system\n\nlore\n@@stays", ["cat"], ["lore\n@@stays"]),
        ("@@activate_only_after 2\nlore", ["cat"] * 3, []),
        ("@@activate_only_after 2\nlore", ["cat"] * 4, ["lore"]),
        ("@@scan_depth 1\nlore", ["cat", "dog"], []),
        ("@@scan_depth many\nlore", ["cat", "dog"], ["lore"]),
    ],
)
def test_decorators(content, messages, expected):
    assert contents(Lorebook(entries=(LoreEntry(("cat",), content),)), *messages) == expected


def test_entries_are_drawn_by_probability_and_group_and_wait_for_their_delay():
    entries = (
        LoreEntry((), "rare", constant=True, probability=10),
        LoreEntry((), "late", constant=True, delay=400),
        *(LoreEntry(("gate",), state, groups=("gate",)) for state in ("open", "shut")),
    )

    def drawn():
        return [one.content for turn in range(1000) for one in triggered([Lorebook("", entries)], ["gate"], turn, "a")]

    counts = Counter(drawn())
    assert 70 < counts["rare"] < 130 and 450 < counts["open"] < 550
    assert (counts["open"] + counts["shut"], counts["late"]) == (1000, 600)
    assert drawn() == drawn()


@pytest.mark.parametrize(
    "nest", [lambda x: x, lambda x: {"extensions": x}, lambda x: {"other_fields": {"extensions": x}}]
)
def test_probability_groups_and_delay_are_read_wherever_they_are_kept_and_exported(nest):
    activation = {"probability": 0, "useProbability": True, "group": "a, b", "delay": 3}
    book = read_lorebook([{"content": "lore"} | nest(activation), {"content": "odd"} | nest({"delay": "soon"})])

    assert book.entries == (LoreEntry((), "lore", probability=0, groups=("a", "b"), delay=3), LoreEntry((), "odd"))
    assert as_card_book(book)["entries"][0]["extensions"].items() >= activation.items()
