import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from modules.contracts.errors import StorageError
from modules.contracts.messages import Reasoning, Text
from modules.conversation.generation import group_commit
from modules.conversation.generation.group_commit import GroupCommit
from tests.support.scripted import say, texts_of, wait_until


def test_a_slow_hook_in_one_chat_holds_up_no_other(start_app, install):
    install(
        "slow",
        """
        import threading
        entered, gate = threading.Event(), threading.Event()
        def input_modifier(string):
            if string == "Slow":
                entered.set()
                gate.wait()
            return string
        """,
    )
    with start_app("--extensions", "slow") as app, ThreadPoolExecutor() as pool:
        script, one, other = app.extensions.running[-1].script, say(app, None, "One"), say(app, None, "Other")
        pool.submit(say, app, one, "Slow")
        script.entered.wait()
        try:
            pool.submit(say, app, other, "Quick").result(timeout=30)
            assert (len(texts_of(app, one)), len(texts_of(app, other))) == (2, 4)
        finally:
            script.gate.set()


def test_the_first_token_is_saved_at_once_and_its_followers_together(monkeypatch):
    monkeypatch.setattr(group_commit, "INTERVAL_SECONDS", 60)
    tokens = GroupCommit((saved := []).append)
    for piece in (*map(Reasoning, "abc"), *map(Text, "de")):
        tokens.add(piece)
    tokens.close()
    assert saved == [(Reasoning("a"),), (Reasoning("bc"), Text("de"))]


def test_tokens_before_a_pause_are_saved_during_it(app, model):
    model.script = ["One", " two", " three", threading.Event()]
    chat = app.chats.send(None, "Count")
    wait_until(lambda: texts_of(app, chat) == ["Count", "One two three"])


def test_a_failed_commit_is_never_passed_over():
    def save(pieces):
        if pieces != (Text("a"),):
            raise StorageError("full")

    tokens = GroupCommit(save)
    with pytest.raises(StorageError):
        tokens.add(Text("a"))
        tokens.add(Text("b"))
        tokens.close()
