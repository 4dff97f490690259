import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from modules.app import import_files
from modules.config.command_line import parse_flags
from modules.contracts.errors import StorageError
from modules.conversation.records import NewChat, NewMessage
from modules.conversation.storage import backups, maintenance, recovery
from modules.conversation.storage.pages import Page
from tests.support.files import ROOT, full_disk
from tests.support.scripted import messages_of, say, texts_of, wait_until

PAGE_BYTES = 4096


@pytest.fixture
def file(tmp_path):
    return tmp_path / "chats.sqlite3"


@pytest.fixture
def written(start_app):
    with start_app(load=False) as app:
        for number in range(60):
            texts = [[f"Question {number}. " * 10], [f"First try {number}.", f"Answer {number}. " * 10]]
            messages = [NewMessage("user", texts[0]), NewMessage("assistant", texts[1], chosen=1)]
            app.chats.store.create(NewChat(f"Chat {number}", messages))
        app.notebook.save(Page("", 0, "", "A page"))
        return everything(app)


def everything(app):
    chats = {chat.title: app.chats.store.messages.with_versions(chat.id) for chat in app.chats.store.chats()}
    return chats | {title: app.notebook.store.page(page) for page, title in app.notebook.store.titles().items()}


def zero_page(file, number):
    with file.open("r+b") as opened:
        opened.seek(number * PAGE_BYTES)
        opened.write(bytes(PAGE_BYTES))


def zero_page_with(file, text):
    zero_page(file, file.read_bytes().index(text.encode()) // PAGE_BYTES)


def test_whichever_page_is_zeroed_nothing_is_lost(start_app, written, file, monkeypatch):
    monkeypatch.setattr(recovery, "MAX_MISSES", 500)
    sound, notices = file.read_bytes(), 0
    for number in range(0, len(sound) // PAGE_BYTES, 2):
        file.write_bytes(sound)
        zero_page(file, number)
        with start_app(load=False) as app:
            assert everything(app) == written and app.chats.store.search("Answer 59")
            notices += bool(app.chats.store.notice)
    assert notices > 15


@pytest.mark.parametrize("damage", ["page", "cut"])
def test_without_a_backup_what_reads_is_salvaged_and_the_file_is_kept(start_app, written, file, tmp_path, damage):
    shutil.rmtree(tmp_path / "chats-backups")
    zero_page_with(file, "Question 30.") if damage == "page" else file.write_bytes(file.read_bytes()[: -3 * PAGE_BYTES])
    damaged = file.read_bytes()
    with start_app() as app:
        assert sum(written.get(title) == chat for title, chat in everything(app).items()) >= 50
        (kept,) = (tmp_path / "chats-backups").glob("*-damaged.sqlite3")
        assert kept.read_bytes() == damaged
        assert "no backup" in app.chats.store.notice and kept.name in app.chats.store.notice
        app.chats.store.dismiss_notice()
        assert not app.chats.store.notice and texts_of(app, say(app, None, "Hi")) == ["Hi", "Very well."]


@pytest.mark.parametrize("state", ["empty", "missing"])
def test_an_empty_or_missing_file_is_no_empty_history(start_app, written, file, state):
    file.write_bytes(b"") if state == "empty" else file.unlink()
    with start_app() as app:
        assert everything(app) == written and f"was {state}" in app.chats.store.notice


def test_what_is_newer_than_the_backup_stays_and_drafts_come_only_from_the_file(start_app, written, file, monkeypatch):
    with start_app() as app:
        app.outbox.drafts.set(None, "text", "Unsent")
    monkeypatch.setattr(backups.Backups, "add", lambda *_: None)
    with start_app() as app:
        chat = app.chats.store.chats()[0].id
        app.chats.edit(messages_of(app, chat)[0].id, "Edited since")
        latest = everything(app)
    zero_page_with(file, "Question 30.")
    with start_app() as app:
        assert everything(app) == latest and app.outbox.drafts.in_box(None).text == "Unsent"
    file.write_bytes(b"")
    with start_app() as app:
        assert everything(app) == written and app.outbox.drafts.in_box(None).text == ""


@pytest.mark.parametrize("by_hand", [False, True])
def test_no_restore_undoes_an_erasure(start_app, written, file, tmp_path, by_hand):
    shutil.copytree(tmp_path / "chats-backups", tmp_path / "elsewhere")
    with start_app() as app:
        gone, shortened = app.chats.store.chats(2)
        app.chats.delete(gone.id)
        app.notebook.delete(*app.notebook.store.titles())
        say(app, shortened.id, "Never backed up")
        for message in messages_of(app, shortened.id)[1:]:
            app.chats.set_deleted(message.id, True)
    shutil.rmtree(tmp_path / "chats-backups")
    (tmp_path / "elsewhere").rename(tmp_path / "chats-backups")
    file.write_bytes(max((tmp_path / "chats-backups").glob("*.sqlite3")).read_bytes() if by_hand else b"")
    with start_app() as app:
        assert written.keys() - everything(app).keys() == {gone.title, "A page"}
        say(app, shortened.id, "Later")
    with start_app() as app:
        assert texts_of(app, shortened.id)[1:] == ["Later", "Very well."]


def test_backups_are_made_meanwhile_rotate_and_expire(start_app, written, file, tmp_path, monkeypatch):
    def kept():
        return set((tmp_path / "chats-backups").glob("*.sqlite3"))

    monkeypatch.setattr(maintenance, "ROUND_SECONDS", 0.01)
    monkeypatch.setattr(maintenance, "BACKUP_SECONDS", 0)
    zero_page_with(file, "Question 30.")
    with start_app() as app:
        for _ in range(4):
            before = kept()
            say(app, None, "Hi")
            wait_until(lambda before=before: kept() - before)
    assert len(old := kept()) == 4  # the damaged file is one of them
    next_week = time.time() + 8 * 24 * 3600
    monkeypatch.setattr(time, "time", lambda: next_week)
    with start_app():
        pass
    assert len(kept()) == 1 and not kept() & old


def test_damage_in_mid_run_is_said_and_gets_into_no_backup(start_app, written, file, monkeypatch):
    monkeypatch.setattr(maintenance, "ROUND_SECONDS", 0.01)
    with start_app() as app:
        zero_page_with(file, "Question 30.")
        app.outbox.drafts.set(None, "text", "A change")
        monkeypatch.setattr(maintenance, "BACKUP_SECONDS", 0)
        assert "start it again" in wait_until(lambda: app.chats.store.notice)
    with start_app() as app:
        assert everything(app) == written


def test_an_import_beside_a_running_longtalk_recovers_nothing(start_app, written, file, tmp_path):
    flags = parse_flags(["--user-data-dir", str(tmp_path), "--import", str(ROOT / "characters" / "Quill.yaml")])
    with start_app():
        zero_page_with(file, "Question 30.")
        with pytest.raises(StorageError, match="start it again"):
            import_files(flags)
        assert not [*tmp_path.rglob("*damaged*")]
    import_files(flags)
    with closing(sqlite3.connect(file)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.parametrize("is_damaged", [False, True])
def test_where_not_a_byte_can_be_written_the_chats_can_be_read(start_app, written, file, is_damaged):
    if is_damaged:
        zero_page_with(file, "Question 30.")
    with full_disk(), start_app(load=False) as app:
        assert everything(app) == written and "can be read and exported" in app.chats.store.problem
        with pytest.raises(StorageError, match="disk has room"):
            app.chats.delete(app.chats.store.chats()[0].id)
    with start_app() as app:
        assert everything(app) == written


def test_on_a_full_disk_it_starts_and_chats_can_be_deleted(tmp_path):
    in_small_disk = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=24m none "$0" && "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*in_small_disk, "true"], capture_output=True).returncode:
        pytest.skip("needs a file system of its own to fill")
    subprocess.run([*in_small_disk, sys.executable, "-m", "tests.support.filled_disk", tmp_path], cwd=ROOT, check=True)
