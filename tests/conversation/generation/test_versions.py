"""Versions that are written ahead, and several at once."""

import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

from modules.contracts.generation import Priority
from modules.conversation.generation import versions_ahead
from tests.support.scripted import messages_of, say, texts_of, wait_until


@pytest.fixture
def chat(app, monkeypatch):
    """One that a browser tab shows."""
    monkeypatch.setattr(versions_ahead, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(psutil, "sensors_battery", lambda: None)
    chat = say(app, None, "Hello.")
    app.chats.versions_ahead.viewers.add(lambda: chat)
    return chat


def regenerate(app, chat, **options):
    app.chats.regenerate(chat, **options)
    app.chats.wait(chat)
    return texts_of(app, chat)[-1]


def in_the_background(model):
    return [request for request in model.requests if request.priority == Priority.BACKGROUND]


def write_ahead(app, model, chat, *script):
    model.next_scripts, made = [["Second"], script], model.tokens_made
    regenerate(app, chat)
    wait_until(lambda: model.tokens_made == made + 3)
    time.sleep(0.05)


def test_it_stays_out_of_the_chat_until_asked_for_and_then_needs_no_model(app, model, chat):
    assert not in_the_background(model)
    write_ahead(app, model, chat, "Third", " one")
    assert (messages_of(app, chat)[-1].versions, texts_of(app, chat)[-1]) == (2, "Second")
    assert regenerate(app, chat) == "Third one"
    assert len(model.requests) - len(in_the_background(model)) == 2


def test_one_that_is_half_written_goes_on(app, model, chat):
    write_ahead(app, model, chat, "Third", " one", threading.Event())
    model.next_scripts = [[" ends"]]
    assert regenerate(app, chat) == "Third one ends"


@pytest.mark.parametrize("change", ["sampler", "edit", "note", "beginning", "model"])
def test_it_is_dropped_when_anything_that_shapes_it_changes(app, model, chat, change):
    write_ahead(app, model, chat, "Third", " one")
    {
        "sampler": lambda: app.settings.update(temperature=0.1),
        "edit": lambda: app.chats.edit(messages_of(app, chat)[0].id, "Goodbye."),
        "note": lambda: app.chats.store.set_note(chat, "Be brief."),
        "beginning": lambda: None,
        "model": lambda: app.models.switch_to("tiny", afresh=True),
    }[change]()
    assert regenerate(app, chat, beginning="So" * (change == "beginning")).endswith("Very well.")


@pytest.mark.parametrize("reason", ["setting", "hidden", "battery"])
def test_nothing_is_written_ahead_where_it_is_unwanted(app, model, chat, reason, monkeypatch):
    app.settings.update(write_ahead=reason != "setting")
    monkeypatch.setattr(psutil, "sensors_battery", lambda: SimpleNamespace(power_plugged=reason != "battery"))
    if reason == "hidden":
        app.chats.versions_ahead.viewers.clear()
    regenerate(app, chat)
    time.sleep(0.2)
    assert not in_the_background(model)


def test_three_more_are_written_side_by_side_and_can_be_looked_through(app, model, chat):
    model.info, go_on = replace(model.info, parallel=8), threading.Event()
    model.next_scripts = [[word, go_on, "."] for word in ("A", "B", "C")]
    app.settings.update(seed=5)
    app.chats.regenerate(chat, count=3)
    wait_until(lambda: model.tokens_made == 6)
    shown = messages_of(app, chat)[-1]
    assert (shown.version, shown.versions) == (2, 4)
    app.chats.choose_version(shown.id, 4)
    go_on.set()
    app.chats.wait(chat)
    assert sorted(app.chats.store.messages.with_versions(chat)[-1].versions) == ["A.", "B.", "C.", "Very well."]
    assert {request.seed for request in model.requests[1:]} == {5, 6, 7}


def test_removing_a_reply_ends_all_of_its_versions(app, model, chat):
    first, model.script = messages_of(app, chat)[-1], ["A", threading.Event()]
    app.chats.regenerate(chat, count=3)
    app.chats.choose_version(first.id, 1)
    app.chats.set_deleted(first.id, True)
    assert not app.chats.is_writing(chat)
