import threading

import pytest

from modules.contracts.errors import BadInput, PromptTooLong
from modules.conversation.records import Attachment
from tests.support.scripted import texts_of, wait_until


def slow_reply(app, model):
    model.script = ["Slow", gate := threading.Event()]
    chat = app.outbox.send(None, "First")
    wait_until(lambda: texts_of(app, chat) == ["First", "Slow"])
    return chat, gate


def test_queued_messages_are_sent_in_order_with_their_files(app, model):
    chat, gate = slow_reply(app, model)
    app.outbox.drafts.attach(chat, Attachment("times.txt", "Ferry at noon"))
    for text in ("Second", "Never mind", "Third"):
        app.outbox.send(chat, text)
    app.outbox.take_back(chat, app.outbox.drafts.queued(chat)[1].id, discard=True)
    gate.set()
    wait_until(lambda: texts_of(app, chat) == ["First", "Slow", "Second", "Slow", "Third", "Slow"])
    assert model.last_prompt.count("Ferry at noon") == 1
    wait_until(lambda: not app.outbox.drafts.queued(chat))


def test_a_chat_that_begins_while_the_model_loads_is_named_after_its_first_message(start_app, model):
    def slow_launch(*arguments, **named):
        gate.wait()
        return model.launch(*arguments, **named)

    gate = threading.Event()
    with start_app("--model", "tiny", load=False, launch=slow_launch) as app:
        chat = app.outbox.send(None, "First")
        was_queued = app.outbox.drafts.queued(chat)
        gate.set()
        wait_until(lambda: texts_of(app, chat) == ["First", "Very well."])
        assert was_queued and app.chats.chat(chat).title == "First"


def test_stop_returns_the_queue_to_the_box_before_what_was_typed_since(app, model):
    chat, _ = slow_reply(app, model)
    app.outbox.send(chat, "Second")
    (queued,) = app.outbox.drafts.queued(chat)
    app.outbox.drafts.set(chat, "text", "Thi")
    app.outbox.stop(chat)
    app.chats.wait(chat)
    assert app.outbox.drafts.in_box(chat).text == "Second\nThi"
    assert texts_of(app, chat) == ["First", "Slow"]
    with pytest.raises(BadInput):
        app.outbox.take_back(chat, queued.id)


def test_a_queued_message_that_is_refused_returns_with_the_reason(app, model):
    chat, gate = slow_reply(app, model)
    app.settings.update(max_prompt_tokens=20)
    app.outbox.send(chat, "word " * 30)
    gate.set()
    wait_until(lambda: app.outbox.drafts.in_box(chat).text == "word " * 30)
    assert "the limit is 20" in app.outbox.problems[chat]


def test_a_refused_message_keeps_its_files(app):
    app.settings.update(max_prompt_tokens=20)
    app.outbox.drafts.attach(None, Attachment("long.txt", "word " * 30))
    with pytest.raises(PromptTooLong):
        app.outbox.send(None, "Read this")
    assert [name for _, name in app.outbox.drafts.in_box(None).files] == ["long.txt"]


def test_a_restart_returns_the_queue_to_the_box_unsent(start_app, model):
    with start_app() as app:
        chat, _ = slow_reply(app, model)
        app.outbox.send(chat, "Second")
    with start_app() as app:
        assert (app.outbox.drafts.in_box(chat).text, texts_of(app, chat)) == ("Second", ["First", "Slow"])
