import sqlite3
from contextlib import closing

from modules.conversation.records import NewChat, NewMessage
from modules.conversation.storage.migrations import MIGRATIONS
from tests.support.scripted import messages_of, say, texts_of


def test_a_version_1_database_opens_whole(start_app, tmp_path, model):
    rows = [
        (1, "a", None, "user", "Hi", None),
        (2, "a", 1, "assistant", "Half", "error"),
        (3, "b", None, "user", "Elsewhere", None),
        (4, "b", 3, "assistant", "Cut sh", None),
        (5, "a", 1, "assistant", "Whole", "stop"),
        (6, "a", 5, "user", "More", None),
        (7, "a", 6, "assistant", "灯台", "length"),
    ]
    with closing(sqlite3.connect(tmp_path / "chats.sqlite3")) as old, old:
        old.executescript(f"{MIGRATIONS[0]} PRAGMA user_version = 1;")
        old.execute("INSERT INTO chats VALUES ('a', 'First', 7, 1, 9), ('b', 'Second', 4, 2, 3)")
        old.executemany("INSERT INTO messages VALUES (?, ?, ?, ?, ?, NULL, ?, NULL, 1)", rows)

    with start_app() as app:
        assert [chat.title for chat in app.chats.store.chats()] == ["First", "Second"]
        assert texts_of(app, "a") == ["Hi", "Whole", "More", "灯台"]
        assert texts_of(app, "b") == ["Elsewhere", "Cut sh"]
        assert app.chats.store.messages.with_versions("a")[1].versions == ["Half", "Whole"]
        say(app, "a", "Next")
        assert "Whole" in model.last_prompt and "Half" not in model.last_prompt


def test_an_imported_chat_keeps_its_versions_and_times_and_comes_in_once(app):
    messages = [NewMessage("assistant", ["a", "b", "c"], chosen=1, created_at=5), NewMessage("user", ["d"])]
    store, chat = app.chats.store, NewChat("Old", messages, updated_at=7)
    assert store.add_imported(chat, "print") and not store.add_imported(chat, "print")
    (stored,) = store.chats()
    first, _ = messages_of(app, stored.id)
    assert (stored.updated_at, first.content, first.version, first.versions, first.created_at) == (7, "b", 2, 3, 5)


def test_search_finds_words_after_a_nul(app, model):
    model.script = ["Very\0", " well", " 灯台"]
    say(app, None, "before\0needle")
    positions = {word: [hit.position for hit in app.chats.store.search(word)] for word in ("needle", "well", "灯台")}
    assert positions == {"needle": [None, 0], "well": [1], "灯台": [1]}
