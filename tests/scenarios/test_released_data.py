"""What a released Longtalk stored opens whole."""

import sqlite3
import subprocess
from contextlib import closing

import pytest
from PIL import Image

from modules.contracts.messages import Reasoning, Text
from modules.conversation.records import Attachment
from tests.support.files import ROOT, files_holding, full_disk
from tests.support.scripted import messages_of, say


@pytest.fixture(autouse=True)
def released(tmp_path):
    subprocess.run(["tar", "-xf", ROOT / "tests/data/releases/311441b.tar.gz", "-C", tmp_path], check=True)


def assert_chats_are_whole(app):
    ferry, branch, inn = app.chats.store.chats()
    assert [ferry.title, branch.title, inn.title] == [
        "When is the fery?",
        "Branch of When is the fery?",
        "Show me the cellar.",
    ]

    def said(chat):
        return [(each.versions, each.chosen, each.pinned) for each in app.chats.store.messages.with_versions(chat.id)]

    asked = [(["When is the fery?", "When is the ferry?"], 1, False), (["At noon."], 0, False)]
    assert said(branch) == asked and said(ferry) == [*asked, (["Noted."], 0, False)]
    assert messages_of(app, ferry.id)[0].attachments == (Attachment("times.txt", "Ferry: 12:00 灯台"),)
    assert (inn.character_id, inn.note) == ("Odo", "It is raining.")
    assert said(inn) == [
        (["Welcome, {{user}}.", "You again?"], 1, False),
        (["Show me the cellar."], 0, True),
        (["Mind the step.", "It is locked."], 1, False),
    ]
    assert [hit.chat_id for hit in app.chats.store.search("locked")] == [inn.id]

    pages = app.notebook.store
    shopping, story = pages.titles()
    assert (pages.page(shopping).text, pages.page(story).memory) == ("Shopping\nRope", "A sea story.")
    assert pages.page(story).text + pages.passage(story).text == "The night was dark and stormy."


def test_the_folder_of_311441b_opens_whole(start_app, model, tmp_path):
    with start_app() as app:
        assert_chats_are_whole(app)
        assert not (app.chats.store.notice or app.chats.store.problem or app.settings.problem)
        settings, odo = app.settings.current, app.characters.get("Odo")
        assert (settings.max_prompt_tokens, settings.temperature, settings.user_name) == (1500, 0.35, "Ada")
        assert app.presets.read("Calm")["temperature"] == 0.35
        assert app.extensions.in_use == ["long_term_memory"] and app.extensions.running[0].params["share"] == 0.3
        assert (odo.lorebook.scan_depth, odo.lorebook.recursive) == (6, True)
        with Image.open(odo.picture) as picture:
            assert picture.convert("RGB").getpixel((0, 0)) == (0, 128, 128)

        say(app, app.chats.role_play.open("Odo"), "And the cellar?")
        for words in ("Keeps an inn.", "A ferry pilot.", "floods in spring", "It is raining.", "It is locked."):
            assert words in model.last_prompt

    (backup,) = (tmp_path / "chats-backups").glob("*-upgrade-backup.sqlite3")
    assert files_holding(tmp_path, "xylophone") == [backup.name]  # the message that had been removed
    with closing(sqlite3.connect(backup)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (2,)


def test_reasoning_that_it_stored_in_a_reply_comes_apart(start_app, tmp_path):
    with closing(sqlite3.connect(tmp_path / "chats.sqlite3")) as db, db:
        db.execute("UPDATE messages SET content = '<think>Ponder.</think> ' || content WHERE role = 'assistant'")
    with start_app() as app:
        assert_chats_are_whole(app)
        assert messages_of(app, app.chats.store.chats()[0].id)[1].parts == (Reasoning("Ponder."), Text("At noon."))
        assert not app.chats.store.search("Ponder")


def test_the_backup_from_before_the_upgrade_restores_it(start_app, tmp_path):
    with start_app():
        pass
    for file in (tmp_path / "chats-backups").glob("*Z-backup.sqlite3"):
        file.unlink()
    (tmp_path / "chats.sqlite3").write_bytes(b"")
    with start_app() as app:
        assert_chats_are_whole(app)


def test_on_a_full_disk_it_is_read_without_an_upgrade(start_app, tmp_path):
    before = (tmp_path / "chats.sqlite3").read_bytes()
    with full_disk(), start_app(load=False) as app:
        assert_chats_are_whole(app)
    assert (tmp_path / "chats.sqlite3").read_bytes() == before
