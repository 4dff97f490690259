import threading

from playwright.sync_api import expect

from modules.contracts.errors import BadModel
from modules.conversation.characters import Character
from tests.support.browser import PHONE
from tests.support.files import full_disk
from tests.support.scripted import messages_of, say, texts_of, wait_until
from tests.support.servers import serving


def test_a_reply_streams_and_stop_keeps_it_through_a_reload(tab, model):
    model.script = ["**One**", " two", threading.Event(), " three"]
    tab.send("Count.")
    expect(tab.messages).to_have_text(["Count.", "One two"])
    expect(tab.messages.last.locator("strong")).to_have_text("One")
    tab.button("Stop").click()
    expect(tab.text("Stopped")).to_be_visible()
    tab.box.fill("an unsent thought")
    tab.reload()
    expect(tab.messages).to_have_text(["Count.", "One two"])
    expect(tab.box).to_have_value("an unsent thought")


def test_text_that_does_not_fit_stays_in_the_box(tab, app):
    app.settings.update(max_prompt_tokens=20)
    tab.send("word " * 30)
    expect(tab.text("and the limit is 20")).to_be_visible()
    expect(tab.box).to_have_value("word " * 30)


def test_the_chat_shows_what_the_model_sees(tab, app, model):
    app.settings.update(max_prompt_tokens=50)
    for turn in range(8):
        tab.say(f"Question {turn}.")
    expect(tab.text(f"{len(model.requests[-1].ids)} of 50 tokens")).to_be_visible()
    first_seen = next(turn for turn in range(8) if f"Question {turn}." in model.last_prompt)
    expect(tab.page.locator(".turns > :has(.context-start) article")).to_have_text(f"Question {first_seen}.")
    expect(tab.page.locator(".context-start")).to_contain_text(f"{2 * first_seen} earlier messages")
    tab.button("Show prompt").click()
    expect(tab.page.locator("dialog pre")).to_be_visible()
    assert tab.page.locator("dialog pre").text_content() == model.last_prompt

    app.settings.update(max_prompt_tokens=200_000)
    expect(tab.page.locator(".context-start")).to_have_count(0)
    expect(tab.text("of 99,488 tokens (this model's limit; yours is 200,000)")).to_be_visible()


def test_chats_are_made_renamed_switched_in_mid_reply_and_deleted(tab, app, model):
    tab.say("First")
    tab.button("Rename").click()
    tab.page.get_by_label("Chat name").fill("Lighthouses")
    tab.page.keyboard.press("Enter")
    expect(tab.button("Lighthouses")).to_be_visible()

    model.script = ["Slow", gate := threading.Event(), " reply"]
    tab.button("New chat").click()
    expect(tab.messages).to_have_count(0)
    tab.send("Second")
    expect(tab.messages).to_have_text(["Second", "Slow"])
    tab.button("Lighthouses").click()
    expect(tab.messages).to_have_text(["First", "Very well."])
    gate.set()
    tab.button("Second").click()
    expect(tab.messages).to_have_text(["Second", "Slow reply"])

    tab.button("Delete").click()
    tab.button("Cancel").click()
    tab.button("Delete").click()
    tab.button("Delete for good").click()
    expect(tab.button("Second")).to_have_count(0)
    (chat,) = app.chats.store.chats()
    assert texts_of(app, chat.id) == ["First", "Very well."]


def test_a_reply_outlives_its_tab_and_a_second_tab_follows_it(tab, url, open_tab, model):
    model.script = ["Slow", gate := threading.Event(), " reply"]
    tab.send("Hi")
    expect(tab.messages).to_have_count(2)
    other = open_tab(url)
    tab.page.close()
    gate.set()
    expect(other.messages).to_have_text(["Hi", "Slow reply"])


def test_a_tab_from_before_a_restart_carries_on(start_app, open_tab):
    with start_app() as app, serving(app) as url:
        tab = open_tab(url)
        tab.say("Before")
    expect(tab.text("Longtalk is not running")).to_be_visible()
    tab.send("After")
    expect(tab.box).to_have_value("After")
    with start_app() as app, serving(app, port=int(url.rpartition(":")[2])):
        expect(tab.text("Longtalk is not running")).to_have_count(0)
        tab.say("After")
        expect(tab.messages).to_have_text(["Before", "Very well.", "After", "Very well."])


def test_what_is_written_stays_text(tab, app, model):
    markup = "<img src=x onerror=window.flag=1> ${window.flag=1} {{x}}"
    model.script = [markup, "\n\n![picture](http://127.0.0.1:1/a.png)\n\n```html\n", markup]
    tab.say(markup)
    expect(tab.text(markup)).to_have_count(5)  # the list, the heading, the message, the reply and its code
    expect(tab.page.locator(".chat img")).to_have_count(0)

    app.characters.save(Character(markup, greeting=markup, description=markup))
    tab.go("Characters")
    tab.page.get_by_label(f"Chat with {markup}").click()
    expect(tab.messages).to_have_text([markup])
    expect(tab.page.locator('img[src="x"]')).to_have_count(0)
    assert tab.page.evaluate("window.flag") is None


def test_a_failed_reply_says_why_and_can_be_tried_again(tab, model):
    model.script = ["Half", BadModel("There is not enough memory.")]
    tab.say("Hi")
    expect(tab.text("not enough memory")).to_be_visible()
    model.script = ["Whole"]
    tab.button("Try again").click()
    expect(tab.messages).to_have_text(["Hi", "Whole"])


def test_a_long_chat_opens_at_its_end_and_holds_still_while_read(app, url, open_tab, model):
    chat = None
    for turn in range(60):
        chat = say(app, chat, f"Question {turn}.")
    model.script = ["Start", gate := threading.Event(), "\n\nmore" * 50, "\n\nEnd"]
    app.chats.send(chat, "Last")
    tab = open_tab(url)
    expect(tab.messages).to_have_count(40)
    expect(tab.messages.last).to_be_in_viewport()

    tab.button("Show earlier turns").scroll_into_view_if_needed()
    marker = tab.text("Question 42.")
    top = marker.bounding_box()["y"]
    tab.button("Show earlier turns").click()
    gate.set()
    expect(tab.messages).to_have_count(80)
    expect(tab.messages.last).to_contain_text("End")
    assert abs(marker.bounding_box()["y"] - top) < 2

    model.script = ["Again", gate := threading.Event(), "\n\nmore" * 50, "\n\nDone"]
    tab.send("Once more")
    expect(tab.box).to_have_value("")
    tab.box.fill("A draft\nof\nseveral\nlines")
    tab.box.press_sequentially(" or so", delay=20)
    expect(tab.text("Again")).to_be_in_viewport()
    expect(tab.button("Go to the end")).to_be_hidden()
    tab.page.locator(".scroller").evaluate("scroller => scroller.scrollBy(0, -10)")  # less than a line
    top = tab.text("Once more").bounding_box()["y"]
    gate.set()
    expect(tab.messages.last).to_contain_text("Done")
    assert abs(tab.text("Once more").bounding_box()["y"] - top) < 2

    tab.page.get_by_label("Search all chats").fill("question 7.")
    tab.page.locator(".hits button", has_text="Question 7.").click()
    expect(tab.messages.filter(has_text="Question 7.")).to_be_in_viewport()
    expect(tab.button("Show later turns")).to_be_attached()
    tab.button("Go to the end").click()
    expect(tab.text("Done")).to_be_in_viewport()


def test_at_phone_width_everything_is_in_reach(app, url, open_tab):
    say(app, None, "An older chat with a long title " * 3)
    tab = open_tab(url, viewport={"width": 360, "height": 640})
    tab.button("Chats").click()
    tab.button("New chat").click()
    expect(tab.messages).to_have_count(0)
    tab.say("x" * 200)
    expect(tab.button("Show prompt")).to_be_in_viewport(ratio=1)
    for name in ("Chat", "Characters", "Notebook", "Parameters", "Model", "Extensions"):
        tab.go(name)
        assert tab.page.evaluate("[...document.querySelectorAll('html, .tabitem')].every(e => e.scrollWidth <= 360)")


def test_a_full_disk_ends_the_reply_with_its_cause_and_keeps_the_next_message_in_the_box(tab, model):
    model.script = ["Once", gate := threading.Event(), " more"]
    tab.send("Hi")
    expect(tab.messages).to_have_text(["Hi", "Once"])
    with full_disk():
        gate.set()
        expect(tab.page.locator("article .alert")).to_contain_text("disk has room")
        tab.send("Still there?")
        expect(tab.page.locator("#chat .refusals").first).to_contain_text("disk has room")
    tab.button("Send").click()
    expect(tab.messages).to_have_text(["Hi", "Once", "Still there?", "Once more"])
    expect(tab.page.locator("#problems .alert:visible")).to_be_hidden()


def test_a_fault_that_nobody_foresaw_is_shown_and_the_tab_goes_on(tab, app, model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(app.chats, "send", lambda *_, **__: 1 / 0)
        tab.send("Hi")
        expect(tab.text("ZeroDivisionError")).to_be_visible()
    model.script = ["Once", KeyError("odd")]
    tab.button("Send").click()
    expect(tab.page.locator("article .alert")).to_contain_text("KeyError")


def test_copying_needs_no_https(url, open_tab):
    tab = open_tab(url)
    tab.page.evaluate("delete Navigator.prototype.clipboard")
    tab.say("Hi")
    tab.button("Copy the text").last.click()
    tab.box.press("Control+V")
    expect(tab.box).to_have_value("Very well.")


def test_the_keyboard_keeps_its_place_and_undo_outlasts_a_refused_message(tab, app, model):
    tab.say("Hi")
    model.script = ["Again", gate := threading.Event()]
    for name in ("Regenerate", "Remove", "Undo"):
        tab.button(name).last.press("Enter")
        expect(tab.box).to_be_focused()
        gate.set()
    tab.button("Pin in the model's view").last.press("Enter")
    expect(tab.button("Unpin")).to_be_focused()

    tab.button("Start reply").click()
    tab.page.keyboard.type("Aye,")
    tab.button("Show prompt").click()
    expect(tab.page.locator("dialog pre")).to_contain_text("<assistant>Aye,")
    tab.button("Close").click()

    removed = messages_of(app, app.chats.store.chats()[0].id)[-1].id
    tab.button("Remove").last.click()
    app.models.unload()
    tab.send("Again")
    refusal = tab.refusal("No model is loaded; choose one")
    expect(tab.button("Undo")).to_be_visible()
    app.models.load("tiny")
    expect(refusal).to_have_count(0)
    expect(tab.box).to_have_value("Again")
    assert app.chats.store.messages.find(removed)
    tab.button("Send").click()
    wait_until(lambda: not app.chats.store.messages.find(removed), 20)


def test_on_a_touch_screen_enter_starts_a_line_and_buttons_fit_a_finger(url, open_tab):
    tab = open_tab(url, **PHONE)
    tab.box.press_sequentially("One\nTwo")
    expect(tab.box).to_have_value("One\nTwo")
    tab.button("Send").tap()
    expect(tab.button("Regenerate")).to_be_visible()
    buttons = tab.page.get_by_role("button")
    sizes = [button.bounding_box() for button in buttons.all()]
    tab.go("Characters")
    expect(tab.button("Duplicate")).to_be_visible()
    sizes += [button.bounding_box() for button in buttons.all()]
    assert len(sizes) > 15 and min(min(size["width"], size["height"]) for size in sizes) >= 44
    assert tab.page.get_by_role("tab").evaluate_all("tabs => tabs.every((tab) => tab.scrollWidth <= tab.clientWidth)")
