"""A version's parts, speaker and stats: through a stream, a crash, a recovery, and the upgrade that brought them."""

import sqlite3
from contextlib import closing

import pytest

from modules.contracts.messages import Message, Reasoning, Text, ToolCall, ToolResult
from modules.contracts.signal import Signal
from modules.conversation.records import NewChat, NewMessage, ReplyStats
from modules.conversation.storage.chats import ChatStore
from modules.conversation.storage.database import Database
from modules.conversation.storage.migrations import migrate
from tests.support.files import files_holding

PARTS = (Reasoning("Hm\0🦜"), Text("One\0🦜 "), ToolCall("a", "add", "{}"), ToolResult("a", "add", "3"), Text("two"))


class Store(ChatStore):
    def __init__(self, folder):
        self.database = Database(folder / "chats.sqlite3")
        super().__init__(self.database, Signal())

    def begin(self, *parts):
        chat = self.create(NewChat("Sums"))
        return chat, self.messages.start_reply(
            chat, None, NewMessage.of(Message("assistant", parts=parts), model="tiny")
        )


@pytest.fixture
def open_store(tmp_path):
    stores = []

    def reopen():
        for store in stores:
            store.database.close()
        stores.append(Store(tmp_path))
        return stores[-1]

    yield reopen
    stores[-1].database.close()


def test_parts_keep_their_order_and_only_the_answer_is_searched(open_store):
    store = open_store()
    chat = store.create(NewChat("Sums", [NewMessage.of(Message("assistant", parts=PARTS, speaker="Ines"))]))
    (message,) = store.messages.shown(chat)
    assert (message.parts, message.model_parts, message.speaker, message.stats) == (PARTS, PARTS, "Ines", None)
    assert message.content == "One\0🦜 two"
    assert [len(store.search(word)) for word in ("two", "Hm", "add")] == [1, 0, 0]


def test_a_stream_reads_the_same_before_and_after_its_end_and_continue_adds_to_its_stats(open_store):
    store = open_store()
    chat, reply = store.begin(Reasoning("So"))
    for piece in [*[Reasoning(" on")] * 900, Text("Three"), ToolCall("a", "add", "{"), ToolCall("a", "add", "}")]:
        store.messages.extend_reply(reply, [piece])
    parts = (Reasoning("So" + " on" * 900), Text("Three"), ToolCall("a", "add", "{}"))
    assert store.messages.find(reply).parts == store.messages.with_versions(chat)[0].version(0).parts == parts
    assert store.messages.said(chat) == [("assistant", "Three")]

    store.messages.finish_reply(chat, reply, "length", None, ReplyStats(10, 2, 1))
    assert store.messages.find(reply).parts == parts and store.search("three")

    store.messages.reopen_reply(store.messages.find(reply))
    store.messages.extend_reply(reply, [Text("!")])
    store.messages.finish_reply(chat, reply, "stop", None, ReplyStats(5, 1, 0))
    assert (store.messages.find(reply).parts, store.messages.find(reply).stats) == (
        (*parts, Text("!")),
        ReplyStats(15, 3, 1),
    )


def test_a_piece_writes_no_more_to_a_long_reply_than_to_a_short_one(open_store, tmp_path):
    store = open_store()

    def bytes_written(words):
        _, reply = store.begin(Text("word " * words))
        store.messages.extend_reply(reply, [Text("word " * words)])
        with store.database.transaction() as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        store.messages.extend_reply(reply, [Text("more")])
        return (tmp_path / "chats.sqlite3-wal").stat().st_size

    assert bytes_written(100_000) <= 2 * bytes_written(1000)


def test_a_rewrite_replaces_the_stream_and_the_model_reads_its_own_text(open_store):
    store = open_store()
    _, reply = store.begin()
    store.messages.extend_reply(reply, [Reasoning("Hm"), Text("four")])
    store.messages.rewrite_reply(reply, [Reasoning("Hm"), Text("vier")], "four")
    message = store.messages.find(reply)
    assert (message.parts, message.model_parts) == ((Reasoning("Hm"), Text("vier")), (Reasoning("Hm"), Text("four")))


def test_what_a_crash_cut_short_is_kept_and_found(open_store):
    store = open_store()
    _, reply = store.begin()
    store.messages.extend_reply(reply, [Reasoning("Hm"), Text("Three")])
    store = open_store()
    store.messages.end_interrupted()
    message = store.messages.find(reply)
    assert (message.parts, message.ending) == ((Reasoning("Hm"), Text("Three")), "interrupted") and store.search(
        "three"
    )


@pytest.mark.parametrize("has_ended", [False, True])
def test_backups_from_within_a_reply_give_each_word_once(open_store, tmp_path, has_ended):
    store = open_store()
    chat, reply = store.begin()
    for piece in (Reasoning("Hm" * 600), Text("Three")):
        store.messages.extend_reply(reply, [piece])
        store.database.maintain(0)
    if has_ended:
        store.messages.finish_reply(chat, reply, "stop", None)
        store.messages.reopen_reply(store.messages.find(reply))
        store.database.maintain(0)
    store.database.close()
    (tmp_path / "chats.sqlite3").write_bytes(b"")
    assert open_store().messages.find(reply).parts == (Reasoning("Hm" * 600), Text("Three"))


def test_reasoning_is_erased_with_its_chat_even_while_it_grows(open_store, tmp_path):
    store = open_store()
    chat, reply = store.begin(Reasoning("xylophone"))
    store.messages.extend_reply(reply, [Reasoning(" xylophone")])
    store.database.maintain(0)
    assert len(files_holding(tmp_path, "xylophone")) > 1
    store.delete(chat)
    store.messages.extend_reply(reply, [Text("xylophone")])
    store.messages.finish_reply(chat, reply, "cancelled", None)
    assert not files_holding(tmp_path, "xylophone")


OLD_REPLIES = {
    "<think>\nAdd\0 them.\n</think>\n\nThree 灯台": (Reasoning("Add\0 them."), Text("Three 灯台")),
    " [THINK]Add them.[/THINK]Three": (Reasoning("Add them."), Text("Three")),
    "<seed:think>Cut sho": (Reasoning("Cut sho"),),
    "<think>Hm </th": (Reasoning("Hm </th"),),
    "<thinking></thinking>Three": (Text("Three"),),
    "  Write <think>so</think>. ": (Text("  Write <think>so</think>. "),),
    "": (),
}


@pytest.mark.parametrize("schema", [1, 2, 4])
def test_an_upgrade_takes_the_reasoning_out_of_every_version(open_store, tmp_path, schema):
    rows = [(1, None, "user", "<think>Mine</think>"), *((None, 1, "assistant", text) for text in OLD_REPLIES)]
    with closing(sqlite3.connect(tmp_path / "chats.sqlite3")) as old:
        migrate(old, 1)
        old.execute("INSERT INTO chats VALUES ('a', 'Sums', 2, 1, 1)")
        old.executemany("INSERT INTO messages VALUES (?, 'a', ?, ?, ?, 'tiny', 'stop', NULL, 1)", rows)
        old.commit()
        migrate(old, schema)

    store = open_store()
    question, reply = store.messages.with_versions("a")
    assert question.versions == ["<think>Mine</think>"]
    assert [(version.parts, version.model) for version in reply.details] == [
        (each, "tiny") for each in OLD_REPLIES.values()
    ]
    assert [len(store.search(word)) for word in ("three", "them")] == [1, 0]


@pytest.mark.parametrize(
    ("shown", "for_model", "reasoning", "answers"),
    [
        ("<think>Hm</think>vier", "<think>Hm</think>four", "Hm", ("vier", "four")),
        ("<think>Na</think>vier", "<think>Hm</think>four", "Na\n\nHm", ("vier", "four")),
        ("four", "<think>Hm</think>four", "Hm", ("four", "four")),
    ],
)
def test_an_upgrade_loses_no_word_of_a_reply_that_an_extension_changed(
    open_store, tmp_path, shown, for_model, reasoning, answers
):
    with closing(sqlite3.connect(tmp_path / "chats.sqlite3")) as old, old:
        migrate(old, 2)
        old.execute("INSERT INTO chats (id, title, created_at, updated_at) VALUES ('a', 'Sums', 1, 1)")
        old.execute(
            "INSERT INTO messages (chat_id, role, content, for_model, ending, created_at, chosen) "
            "VALUES ('a', 'assistant', ?, ?, 'stop', 1, 1)",
            [shown, for_model],
        )
    (reply,) = open_store().messages.shown("a")
    assert (reply.parts, reply.model_parts) == tuple((Reasoning(reasoning), Text(answer)) for answer in answers)
