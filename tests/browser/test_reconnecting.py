"""A connection that comes back finds the page where it was, and changes nothing."""

import threading

import pytest
from playwright.sync_api import expect

from modules.conversation.characters import Character
from modules.conversation.characters.lorebook import Lorebook, LoreEntry
from modules.conversation.records import NewChat, NewMessage
from tests.support.files import GPTQ_SAMPLES


def type_through_a_cut(tab, link, text):
    with link.down():
        tab.refusal("Longtalk is not running")
        tab.page.keyboard.type(text)
    expect(tab.text("Longtalk is not running")).to_have_count(0)
    tab.wait_until_saved()


def test_typing_goes_on_in_the_same_turn_entry_and_model(app, link, open_tab, tmp_path):
    entries = tuple(LoreEntry((name,)) for name in ("Ada", "Anders"))
    app.characters.save(Character("Aaron", lorebook=Lorebook(entries=entries)))
    app.chats.store.create(NewChat("Long", [NewMessage("user", [f"Turn {number}."]) for number in range(50)]))
    (tmp_path / "models" / "other").symlink_to(GPTQ_SAMPLES / "3bit-128g")
    tab = open_tab(link.url)

    tab.page.locator("[data-action=earlier]").click()
    expect(tab.messages).to_have_count(50)
    tab.button("Edit").first.click()
    tab.field("New text").fill("Half")
    type_through_a_cut(tab, link, " mended")
    tab.page.keyboard.type(" now")
    expect(tab.field("New text")).to_have_value("Half mended now")

    tab.go("Characters")
    tab.choose("Lorebook (world info)", "Anders")
    expect(tab.field("Keywords")).to_have_value("Anders")
    tab.field("What the model is told").fill("He")
    type_through_a_cut(tab, link, " sails")
    tab.page.keyboard.type(" north.")
    tab.wait_until_saved()
    assert [entry.content for entry in app.characters.get("Aaron").lorebook.entries] == ["", "He sails north."]

    tab.go("Model")
    tab.choose("Model", "other")
    tab.wait_until_saved()
    type_through_a_cut(tab, link, "")
    tab.button("Load").click()
    expect(tab.page.locator(".badge")).to_have_text("other")


def test_a_refused_number_gives_way_to_a_preset(app, link, open_tab):
    tab = open_tab(link.url)
    tab.go("Parameters")
    tab.number("Temperature").fill("")
    tab.refusal("Type a number")
    tab.choose("Preset", "Precise")
    expect(tab.number("Temperature")).to_have_value("0.3")
    type_through_a_cut(tab, link, "")
    assert app.settings.current.temperature == 0.3


@pytest.mark.parametrize("reloads", [False, True])
def test_a_page_whose_save_was_not_answered_stays_one_page(app, link, open_tab, monkeypatch, reloads):
    store, save = app.notebook.store, app.notebook.save
    tab = open_tab(link.url)
    tab.go("Notebook")

    for first, then in (("Once", "Once upon"), ("Once upon a", "Once upon a time")):  # a new page, and a saved one
        saved, answered = threading.Event(), threading.Event()

        def save_and_wait(page, saved=saved, answered=answered):
            page = save(page)
            saved.set()
            answered.wait(20)
            return page

        monkeypatch.setattr(app.notebook, "save", save_and_wait)
        tab.field("Page").fill(first)
        assert saved.wait(20)
        with link.down():
            expect(tab.page.locator(".notebook .saved")).to_have_text("Not saved")
            answered.set()
            tab.field("Page").fill(then)
            if reloads:
                tab.page.goto("about:blank")
        if reloads:
            tab.page.goto(link.url)
            tab.wait_until_live()
            tab.go("Notebook")
        expect(tab.page.locator(".notebook .saved")).to_have_text("Saved")
        assert list(store.titles().values()) == [then]


def test_keys_just_after_continue_do_not_split_the_page(slow_tab, app, model):
    model.script = [" upon a time"]
    slow_tab.go("Notebook")
    slow_tab.field("Page").fill("Once")
    slow_tab.page.keyboard.press("Control+Enter")
    slow_tab.page.keyboard.type("x")
    expect(slow_tab.field("Page")).to_have_value("Once upon a time")
    assert len(app.notebook.store.titles()) == 1
