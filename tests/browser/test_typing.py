"""What was typed is never lost or changed."""

import re
import threading

from playwright.sync_api import expect

from modules.conversation.characters import Character
from modules.conversation.characters.lorebook import Lorebook, LoreEntry
from tests.support.browser import SLIDER, upload
from tests.support.scripted import say, texts_of, wait_until


def test_a_draft_belongs_to_its_chat_and_outlasts_the_tab(app, url, open_tab):
    say(app, None, "Older")
    say(app, None, "Newer")
    tab = open_tab(url)
    tab.button("Edit").first.click()
    tab.field("New text").fill("Newer, half mended")
    tab.page.locator(".composer [type=file]").set_input_files(upload("map.txt", b"North"))
    expect(tab.page.locator(".composer .file")).to_have_text("map.txt")
    tab.box.fill("For the newer one")
    tab.button("Older").click()
    expect(tab.messages.first).to_have_text("Older")
    expect(tab.box).to_have_value("")
    tab.box.fill("For the older one")
    tab.page.close(run_before_unload=True)

    other = open_tab(url)
    expect(other.box).to_have_value("For the newer one")
    expect(other.page.locator(".composer .file")).to_have_text("map.txt")
    expect(other.field("New text")).to_have_value("Newer, half mended")
    other.button("Older").click()
    expect(other.box).to_have_value("For the older one")


def test_a_queued_message_is_corrected_cancelled_taken_back_by_stop_and_sent_without_its_tab(tab, app, model):
    model.script = ["Slow", threading.Event()]
    queued = tab.page.locator(".queued span")
    tab.send("First")
    tab.send("Pariss")
    expect(queued).to_have_text("Pariss")
    tab.button("Edit the queued message").click()
    expect(tab.box).to_have_value("Pariss")
    tab.page.keyboard.press("Backspace")
    tab.page.keyboard.press("Enter")
    tab.send("Never mind")
    expect(queued).to_have_text(["Paris", "Never mind"])
    tab.button("Cancel the queued message").last.click()
    expect(queued).to_have_text(["Paris"])
    tab.page.keyboard.press("Escape")
    expect(tab.box).to_have_value("Paris")
    expect(tab.messages).to_have_text(["First", "Slow"])

    model.script = ["Slow", gate := threading.Event()]
    tab.button("Send").click()
    tab.send("Last")
    expect(queued).to_have_text("Last")
    tab.page.close()
    gate.set()
    (chat,) = app.chats.store.chats()
    wait_until(lambda: texts_of(app, chat.id) == ["First", "Slow", "Paris", "Slow", "Last", "Slow"], 20)


def test_on_a_slow_connection_no_answer_overwrites_typing(slow_tab, app):
    tab, keys = slow_tab, slow_tab.page.keyboard
    tab.box.click()
    keys.type("One\nTwo\nand a draft", delay=40)
    expect(tab.messages).to_have_text(["One", "Very well.", "Two", "Very well."])
    expect(tab.box).to_have_value("and a draft")
    tab.button("New chat").click()
    keys.type("Elsewhere", delay=80)
    tab.wait_until_saved()
    expect(tab.box).to_have_value("Elsewhere")
    tab.button("One").click()
    expect(tab.box).to_have_value("and a draft")

    tab.go("Parameters")
    tab.number(SLIDER).click(click_count=3)
    keys.type("256", delay=300)
    tab.number("Temperature").click(click_count=3)
    keys.type("0.05", delay=300)
    tab.field("System prompt").fill("")
    keys.type("Keep the light burning.", delay=60)
    tab.wait_until_saved()
    now = app.settings.current
    assert (now.max_prompt_tokens, now.temperature, now.system_prompt) == (256, 0.05, "Keep the light burning.")
    expect(tab.number(SLIDER)).to_have_value("256")
    tab.reload()
    tab.go("Parameters")
    tab.button("Reset to 8192").click()
    wait_until(lambda: app.settings.current.max_prompt_tokens == 8192, 20)


def test_two_tabs_edit_one_character_and_one_note(app, url, link, open_tab):
    entries = tuple(LoreEntry((name,), f"About {name}.") for name in ("Ada", "Anders", "Astrid"))
    app.characters.save(Character("Aaron", greeting="Hi", lorebook=Lorebook(entries=entries)))
    chat = app.chats.role_play.open("Aaron")
    first, second = open_tab(url), open_tab(link.url)

    def contents():
        return [entry.content for entry in app.characters.get("Aaron").lorebook.entries]

    for tab in (first, second):
        tab.button("Author's note").click()
    with link.down():
        second.field("Note").fill("Snow")
        first.field("Note").fill("Rain")
        first.wait_until_saved()
    second.refusal("changed elsewhere, to “Rain”")
    assert app.chats.chat(chat).note == "Rain"
    second.button("Keep both").click()
    expect(first.field("Note")).to_have_value("Rain\nSnow")

    for tab in (first, second):
        tab.button("Done").click()
        tab.go("Characters")
    second.choose("Lorebook (world info)", "Anders")
    expect(told := second.field("What the model is told")).to_have_value("About Anders.")
    with link.down():
        told.fill("He sails.")
        second.field("Scenario").fill("Typed while it was down")
        first.button("Remove entry").click()
        expect(first.button("Put it back")).to_be_visible()
    expect(first.field("Scenario")).to_have_value("Typed while it was down")
    assert contents() == ["He sails.", "About Astrid."]

    with link.down():
        told.fill("He sank.")
        first.choose("Lorebook (world info)", "Anders")
        first.button("Remove entry").click()
        wait_until(lambda: contents() == ["About Astrid."])
    second.refusal("has been removed")
    expect(second.field("Unsaved text")).to_have_value("He sank.")
    second.button("Discard it").click()
    expect(second.field("Unsaved text")).to_have_count(0)
    assert contents() == ["About Astrid."]


def test_what_is_typed_without_a_connection_outlasts_the_tab(app, link, open_tab):
    tab = open_tab(link.url)
    tab.go("Notebook")
    expect(tab.field("Page")).to_be_editable()
    with link.down():
        tab.field("Page").fill("Once, offline")
        tab.go("Chat")
        tab.box.fill("Is anybody there?")
        tab.page.goto("about:blank")
    tab.page.goto(link.url)
    expect(tab.box).to_have_value("Is anybody there?")
    tab.go("Notebook")
    expect(tab.button("Once, offline")).to_be_visible()


def test_a_refused_value_leaves_the_one_from_before_in_force(tab, app, model, tmp_path):
    app.characters.save(Character("Inkpot"))
    tab.go("Characters")
    tab.choose("Character", "Inkpot")
    expect(tab.field("Name")).to_have_value("Inkpot")
    tab.field("Name").press("End")
    for _ in "Inkpot":
        tab.field("Name").press("Backspace")
        tab.page.wait_for_timeout(250)
    tab.refusal("Not saved. Give the character a name")
    assert app.characters.get("Inkpot").name == "Inkpot"
    tab.page.keyboard.type("Quid")
    tab.wait_until_saved()
    assert app.characters.get("Inkpot").name == "Quid"

    (tmp_path / "loras" / "pirate").mkdir()
    (tmp_path / "loras" / "pirate" / "adapter_config.json").touch()
    tab.go("Model")
    tab.page.get_by_role("checkbox", name="pirate").check()
    for typed, refusal in (("3", None), ("5", "Not saved."), ("", "Type a number")):
        tab.number("Weight of pirate").fill(typed)
        tab.refusal(refusal) if refusal else tab.wait_until_saved()
        tab.number("Weight of pirate").blur()
        expect(tab.number("Weight of pirate")).to_have_value(typed)
        assert [adapter.weight for adapter in model.adapters] == [3] == [*app.settings.for_model("tiny").loras.values()]


def test_what_is_typed_while_a_message_is_on_its_way_outlasts_a_reload(slow_tab, link):
    link.delay_seconds = 2
    slow_tab.send("First")
    slow_tab.box.fill("Second")
    link.delay_seconds = 0
    slow_tab.reload()
    expect(slow_tab.box).to_have_value(re.compile("Second$"))
