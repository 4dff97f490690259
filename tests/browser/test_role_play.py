"""Long scenarios, since each page takes seconds to start."""

import threading

from playwright.sync_api import expect

from modules.conversation.characters.pictures import blank_png, with_cards
from tests.support.browser import upload
from tests.support.scripted import wait_until
from tests.support.servers import serving

NAME = "<img src=x onerror=window.flag=1> Odile"
CARD = {"name": NAME, "description": "Runs the ferry.", "first_mes": "Hello.", "alternate_greetings": ["Hi, {{user}}."]}


def test_a_card_is_imported_and_played_and_all_of_it_outlasts_a_restart(start_app, open_tab, model):
    with start_app() as app, serving(app) as url:
        tab = open_tab(url)
        page = tab.page
        tab.go("Characters")
        card = with_cards(blank_png(), {"chara": {"spec": "chara_card_v2", "data": CARD}})
        page.locator("#import-files input[type=file]").set_input_files(upload("odile.png", card))
        page.locator("#gallery [data-character]", has_text="Odile").first.click()
        expect(tab.messages).to_have_text(["Hello."])
        expect(page.locator("article .avatar")).to_have_js_property("naturalWidth", 96)
        tab.box.press("ArrowRight")
        expect(tab.messages).to_have_text(["Hi, User."])

        tab.button("Author's note").click()
        page.get_by_label("Note", exact=True).fill("It rains.")
        tab.button("Done").click()
        page.locator(".composer [type=file]").set_input_files(upload("<b>times.txt", b"Ferry at noon"))
        expect(page.locator(".composer .file")).to_have_text("<b>times.txt")
        tab.box.fill("When")
        wait_until(lambda: any("When" in model.decode(ids) for ids in model.read_ahead))
        tab.say("When?")
        assert all(text in model.last_prompt for text in ("Runs the ferry.", "It rains.", "Ferry at noon"))
        expect(page.get_by_label("Parts of the prompt")).to_contain_text("Character 3")

        model.script = ["<think>Let me see", gate := threading.Event(), "</think>", "At noon."]
        tab.box.press("Control+Enter")
        expect(tab.text("Let me see")).to_have_count(0)
        tab.text("Thinking").click()
        gate.set()
        expect(tab.messages.last).to_have_text("At noon.")
        expect(tab.text("Let me see")).to_be_visible()

        tab.box.press("ArrowUp")
        page.get_by_label("New text").fill("When is the ferry?")
        page.keyboard.press("Control+Enter")
        expect(tab.messages).to_have_text(["Hi, User.", "When is the ferry?", "At noon."])
        tab.button("Remove").last.click()
        expect(tab.messages).to_have_count(2)
        tab.button("Undo").click()
        tab.button("Branch from here").nth(2).click()
        expect(page.locator(".chat h1")).to_have_text("Branch of When?")

        model.script = [" thanks."]
        tab.box.fill("Many")
        tab.button("Impersonate").click()
        expect(tab.box).to_have_value("Many thanks.")
        tab.button("Start reply").click()
        page.keyboard.type("No,")
        tab.say("Many thanks.")
        tab.button("Continue").click()
        expect(tab.messages.last).to_have_text("No, thanks. thanks.")
        tab.button("Export").click()
        with page.expect_download() as download:
            page.get_by_role("button", name="Markdown").click()
        assert download.value.suggested_filename == "Branch of When.md"
        assert "Many thanks." in download.value.path().read_text()

    with start_app() as app, serving(app, port=int(url.rpartition(":")[2])):
        expect(tab.text("Longtalk is not running")).to_have_count(0)
        page.locator(".chat-link", has_not_text="Branch").click()
        expect(tab.messages).to_have_text(["Hi, User.", "When is the ferry?", "At noon."])
        tab.button("Previous swipe (version)").last.click()
        expect(tab.messages.last).to_have_text("Very well.")
        page.locator(".chat-link", has_text="Branch").click()
        expect(tab.messages.last).to_have_text("No, thanks. thanks.")
    assert page.evaluate("window.flag") is None


def test_the_notebook_goes_on_from_its_text_and_keeps_what_is_typed_while_it_is_down(start_app, open_tab, model):
    with start_app() as app, serving(app) as url:
        tab = open_tab(url)
        tab.go("Notebook")
        sheet = tab.page.get_by_label("Page", exact=True)
        tab.page.get_by_label("always stays").fill("A fable.")
        sheet.fill("Once")
        model.script = [" upon", threading.Event()]
        sheet.press("Control+Enter")
        expect(sheet).to_have_value("Once upon")
        tab.button("Stop").click()
        model.script = [" more"]
        tab.button("Write it again").click()
        expect(sheet).to_have_value("Once more")
        expect(sheet).to_be_editable()
        assert model.last_prompt == "A fable.\n\nOnce"
    expect(tab.text("Longtalk is not running")).to_be_visible()
    sheet.press_sequentially(", a fox")
    with start_app() as app, serving(app, port=int(url.rpartition(":")[2])):
        expect(tab.button("Once more, a fox")).to_be_visible()
        (page_id,) = app.notebook.store.titles()
        assert app.notebook.store.page(page_id).memory == "A fable."
