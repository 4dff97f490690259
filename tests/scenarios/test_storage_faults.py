"""Nothing that was acknowledged is lost, and each failure names its cause."""

import multiprocessing
import os
import random
import sqlite3
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import closing, suppress

import pytest

from modules.config import storage
from modules.config.store import SettingsStore
from modules.contracts.errors import StorageError
from modules.contracts.signal import Signal
from modules.conversation.characters import Characters
from tests.support.busy_user import keep_busy
from tests.support.files import ROOT, full_disk
from tests.support.scripted import messages_of, say, texts_of


def acknowledged_before_a_kill(folder, first_number, seconds):
    """The clock starts at the first message."""
    forking = multiprocessing.get_context("forkserver")
    forking.set_forkserver_preload([keep_busy.__module__])
    ours, theirs = forking.Pipe(duplex=False)
    server = forking.Process(target=keep_busy, args=(folder, first_number, theirs))
    server.start()
    theirs.close()
    heard, deadline = defaultdict(list), None
    with suppress(EOFError, OSError):
        while True:
            kind, value = ours.recv()
            heard[kind].append(value)
            deadline = deadline or (kind == "message" and time.monotonic() + seconds)
            if deadline and time.monotonic() > deadline:
                server.kill()
    server.join()
    assert server.exitcode == -9
    return heard


def test_a_hundred_kills(tmp_path, start_app):
    (tmp_path / "settings.yaml").write_text("# Mine\nextensions: []\n")
    moments, replies = random.Random(0), {}
    for kill in range(100):
        heard = acknowledged_before_a_kill(tmp_path, 10_000 * kill, moments.uniform(0, 0.05))
        replies |= dict.fromkeys(heard["message"], "") | dict(heard["reply"])
        settings, characters = (
            SettingsStore(tmp_path / "settings.yaml", Signal()),
            Characters(tmp_path / "characters", Signal()),
        )
        assert not settings.problem and not characters.problems()
        assert all(settings.current.seed >= number for number in heard["setting"])
        assert all(int(characters.get("Tansy").scenario) >= number for number in heard["character"])

    with start_app() as app:
        _, *turns = messages_of(app, app.chats.role_play.open("Quill"))
    saved = {int(question.content): reply for question, reply in zip(turns[::2], turns[1::2], strict=True)}
    assert all(saved[number].content.startswith(shown) for number, shown in replies.items())
    assert sum(reply.ending == "interrupted" for reply in saved.values()) > 10
    assert (tmp_path / "settings.yaml").read_text().startswith("# Mine")
    with closing(sqlite3.connect(tmp_path / "chats.sqlite3")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_full_disk_refuses_changes_by_name_and_settings_wait_for_room(start_app):
    with start_app() as app:
        chat, before = say(app, None, "Hi"), app.characters.get("Tansy")
        with full_disk():
            with pytest.raises(StorageError, match="disk has room"):
                app.chats.send(chat, "Lost?")
            with pytest.raises(StorageError, match=r"Cannot write .*Tansy"):
                app.characters.duplicate(before)
            with pytest.raises(StorageError, match=r"Cannot write .*Mine"):
                app.presets.save_current("Mine")
            app.settings.update(temperature=0.1)
            assert "Cannot write" in app.settings.problem

    with start_app() as app:
        assert texts_of(app, chat) == ["Hi", "Very well."] and app.characters.get("Tansy") == before
        assert app.settings.current.temperature == 0.1


def test_a_read_only_folder_is_named_and_left_whole(start_app, tmp_path):
    with start_app() as app:
        chat = say(app, None, "Hi")
    without_privileges = ["setpriv", "--bounding-set", "-all"] if os.geteuid() == 0 else []
    paths = [tmp_path, *(path for path in tmp_path.iterdir() if path.is_file())]
    for path in paths:
        path.chmod(0o500)
    command = [*without_privileges, sys.executable, "server.py", "--user-data-dir", tmp_path, "--listen-port", "0"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and "Permission denied" in result.stderr and "--user-data-dir" in result.stderr
    assert "Traceback" not in result.stderr

    for path in paths:
        path.chmod(0o700)
    with start_app() as app:
        assert texts_of(app, chat) == ["Hi", "Very well."]


def test_a_second_copy_on_the_same_folder_is_refused_and_touches_nothing(start_app, monkeypatch):
    monkeypatch.setattr(storage, "HANDOVER_SECONDS", 0)
    with start_app() as app:
        question, _ = messages_of(app, chat := say(app, None, "Hi"))
        app.chats.set_deleted(question.id, True)
        with pytest.raises(StorageError, match="already running"), start_app():
            pass
        app.chats.set_deleted(question.id, False)
        assert texts_of(app, chat) == ["Hi", "Very well."]


def test_a_deleted_chat_is_in_no_file(app, tmp_path):
    app.chats.delete(say(app, None, "The xylophonist's secret"))
    assert not any(b"xylo" in file.read_bytes() for file in tmp_path.glob("chats.sqlite3*"))
