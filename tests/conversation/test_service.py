import logging
import re
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from modules.contracts.errors import BadInput, BadModel, NoModel, PromptTooLong, StorageError
from modules.contracts.messages import Reasoning, Text
from modules.contracts.models import ModelInfo
from modules.contracts.sampling import Sampling
from modules.conversation.records import NewChat, NewMessage, ReplyStats, VersionDetails
from tests.support.scripted import messages_of, say, texts_of, wait_until


def test_the_prompt_limit_survives_a_restart_and_raising_it_brings_old_turns_back(start_app, model):
    with start_app() as app:
        app.settings.update(max_prompt_tokens=200)

    with start_app() as app:
        chat = None
        for turn in range(40):
            chat = say(app, chat, f"Tell me about lighthouse {turn}.")
        assert max(len(request.ids) for request in model.requests) <= 200
        assert "lighthouse 39." in model.last_prompt and "lighthouse 0." not in model.last_prompt

        app.settings.update(max_prompt_tokens=2000)
        say(app, chat, "And now?")
        assert "lighthouse 0." in model.last_prompt


def test_a_smaller_model_lowers_the_limit_but_not_the_saved_value(start_app, model):
    model.info = ModelInfo(100, "a script", has_template=True)
    with start_app() as app:
        app.settings.update(max_prompt_tokens=5000, max_new_tokens=30)
        chat = None
        for _ in range(20):
            chat = say(app, chat, "one two three")
        assert 50 < max(len(request.ids) for request in model.requests) <= 70
        assert app.settings.current.max_prompt_tokens == 5000


def test_every_setting_reaches_the_model(app, model):
    samplers = {"repetition_penalty": 1.2, "repetition_penalty_range": 7, "temperature": 0, "top_k": 3, "top_p": 0.5}
    app.settings.update(
        **samplers, min_p=0.2, seed=42, max_new_tokens=9, system_prompt="Be brief.", stop_strings=["ll"]
    )
    chat = say(app, None, "Hi")
    (request,) = model.requests
    assert (request.sampling, request.seed, request.max_new_tokens) == (Sampling(**samplers, min_p=0.2), 42, 9)
    assert model.last_prompt.startswith("<system> Be brief.")
    assert texts_of(app, chat) == ["Hi", "Very we"]


def test_a_message_that_cannot_fit_is_refused_with_the_numbers_and_saves_nothing(app, model):
    app.settings.update(max_prompt_tokens=20)
    with pytest.raises(PromptTooLong, match=r"need 40 tokens, and the limit is 20\..*Maximum prompt size"):
        app.chats.send(None, " ".join(["word"] * 30))
    assert not app.chats.store.chats() and not model.requests


@pytest.mark.parametrize("text", [" \n", "x" * 1_000_001], ids=["blank", "huge"])
def test_blank_and_huge_messages_are_refused(app, text):
    with pytest.raises(BadInput):
        app.chats.send(None, text)


def test_without_a_model_sending_says_what_to_do(start_app):
    with start_app(load=False) as app, pytest.raises(NoModel, match="Model tab"):
        app.chats.send(None, "Hi")


def test_an_edit_changes_the_answer_and_a_branch_keeps_what_each_version_has(app):
    first = VersionDetails((Reasoning("Hm"), Text("Three")), "Ines", "tiny", ReplyStats(9, 2, 1))
    chat = app.chats.store.create(NewChat("Sums", [NewMessage("assistant", ["Three"], details=[first])]))
    app.chats.edit(messages_of(app, chat)[0].id, "Four")
    (copy,) = app.chats.store.messages.with_versions(app.chats.branch(messages_of(app, chat)[0].id))
    assert copy.details == (first, VersionDetails((Reasoning("Hm"), Text("Four")), "Ines"))


def test_text_is_stored_exactly(app):
    text = "  indented\r\n\ttabbed \x00 '); DROP TABLE chats; -- 🦜"
    assert texts_of(app, say(app, None, text))[0] == text


def test_a_reply_is_on_the_disk_while_it_streams_and_stop_keeps_it(app, model, tmp_path):
    model.script = ["One", " two", threading.Event(), " three"]
    chat = app.chats.send(None, "Count.")
    with closing(sqlite3.connect(tmp_path / "chats.sqlite3")) as outsider:
        wait_until(lambda: "One two" in str(outsider.execute("SELECT parts FROM pieces").fetchall()))
    app.chats.stop(chat)
    app.chats.wait(chat)
    assert (messages_of(app, chat)[-1].content, messages_of(app, chat)[-1].ending) == ("One two", "cancelled")


def test_a_failure_in_mid_reply_keeps_both_texts_and_can_be_tried_again(app, model):
    model.script = ["Half", BadModel("There is not enough memory.")]
    chat = say(app, None, "Hi")
    assert texts_of(app, chat) == ["Hi", "Half"]
    assert messages_of(app, chat)[-1].problem == "There is not enough memory."

    model.script = ["Whole"]
    app.chats.regenerate(chat)
    app.chats.wait(chat)
    assert texts_of(app, chat) == ["Hi", "Whole"]
    assert model.requests[0].ids == model.requests[1].ids
    say(app, chat, "Next")
    assert "Whole" in model.last_prompt and "Half" not in model.last_prompt


def test_an_empty_reply_is_left_out_of_later_prompts(app, model):
    model.script = []
    chat = say(app, say(app, say(app, None, "a"), "b"), "c")
    assert model.last_prompt.count("<assistant>") == 1
    assert texts_of(app, chat) == ["a", "", "b", "", "c", ""]


def test_a_second_message_waits_for_the_reply_and_other_chats_are_untouched(app, model):
    other = say(app, None, "Elsewhere")
    model.script = ["Slow", gate := threading.Event(), " reply"]
    chat = app.chats.send(None, "First")
    with ThreadPoolExecutor() as pool:
        second = pool.submit(say, app, chat, "Second")
        gate.set()
        second.result()
    assert texts_of(app, chat) == ["First", "Slow reply", "Second", "Slow reply"]
    assert "Slow reply" in model.last_prompt
    assert texts_of(app, other) == ["Elsewhere", "Very well."]


def test_deleting_a_chat_in_mid_reply_ends_it_and_a_stale_tab_starts_a_new_one(app, model):
    model.script = ["Slow", threading.Event()]
    chat = app.chats.send(None, "Secret")
    app.chats.delete(chat)
    app.chats.wait(chat)
    model.script = ["Fine"]
    assert texts_of(app, say(app, chat, "Still here?")) == ["Still here?", "Fine"]
    assert len(app.chats.store.chats()) == 1 and "Secret" not in model.last_prompt


def test_building_a_prompt_does_not_grow_with_the_chat(app, model):
    app.settings.update(max_prompt_tokens=100)
    chat, costs = None, []
    for _ in range(300):
        before = model.characters_tokenized
        chat = say(app, chat, "Tell me more.")
        costs.append(model.characters_tokenized - before)
    assert max(costs[250:]) <= max(costs[20:70])


def test_a_model_without_a_template_gets_a_transcript_and_stops_at_the_next_speaker(start_app, model):
    model.info = ModelInfo(1000, "a script", has_template=False)
    model.script = [" Hello", "\n", "User", ":", " more"]
    with start_app() as app:
        assert texts_of(app, say(app, None, "Hi")) == ["Hi", "Hello"]
    assert model.last_prompt == "You are a helpful assistant.\nUser: Hi\nAssistant:"


def test_each_reply_logs_one_line(app, model, caplog):
    app.settings.update(seed=42)
    with caplog.at_level(logging.INFO):
        say(app, None, "Hi")
    (line,) = [message for message in caplog.messages if "Output" in message]
    context = len(model.requests[0].ids)
    assert re.fullmatch(
        rf"Output generated in \d+\.\d\d seconds \(\d+\.\d\d tokens/s, 3 tokens, context {context}, seed 42\)", line
    )


def test_a_read_that_fails_is_not_taken_for_an_empty_chat(app):
    chat, connection = say(app, None, "Hi"), app.chats.store._database._connection
    connection.set_authorizer(lambda action, *_: sqlite3.SQLITE_DENY * (action == sqlite3.SQLITE_READ))
    with pytest.raises(StorageError):
        app.chats.send(chat, "Again")
    connection.set_authorizer(None)
    assert texts_of(app, say(app, chat, "Again")) == ["Hi", "Very well.", "Again", "Very well."]


def test_a_newer_database_is_named_and_left_alone(start_app, tmp_path):
    file = tmp_path / "chats.sqlite3"
    with closing(sqlite3.connect(file)) as future:
        future.execute("PRAGMA user_version = 999")
    before = file.read_bytes()
    with pytest.raises(StorageError, match=r"chats\.sqlite3"), start_app():
        pass
    assert file.read_bytes() == before
