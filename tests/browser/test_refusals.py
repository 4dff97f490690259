"""Every refusal is seen, on a phone too, and a second click does no harm."""

import threading

from playwright.sync_api import expect

from modules.contracts.errors import BadModel
from modules.conversation.characters import Character
from modules.conversation.characters.pictures import blank_png
from modules.web.access import Access
from tests.support.browser import PHONE, SLIDER, upload
from tests.support.scripted import say, wait_until
from tests.support.servers import serving

PICKY = """
    import gradio as gr

    def refuse(): raise gr.Error("Not today.")
    def ui(): gr.Button("Ask").click(refuse, queue=False)
"""


def test_every_tab_shows_its_refusals_on_a_phone(start_app, install, open_tab):
    install("picky", PICKY)
    install("counting", "params = {'times': 2}")
    with start_app("--extensions", "picky", "counting", load=False) as app, serving(app) as url:
        tab = open_tab(url, **PHONE)
        tab.box.fill("Hi")
        tab.button("Send").click()
        tab.refusal("No model is loaded; choose one")
        files = [upload("song.mp3", bytes(range(256))), upload("good.txt", b"Fine"), upload("empty.txt", b"")]
        tab.page.locator(".composer [type=file]").set_input_files(files)
        tab.refusal("empty.txt")
        tab.refusal("song.mp3")
        expect(tab.page.locator(".composer .file")).to_have_text(["good.txt"])

        tab.go("Characters")
        tab.button("Create").click()
        tab.refusal("Give the character a name")
        tab.button("Import folder").click()
        tab.refusal("Paste the path")
        with tab.page.expect_file_chooser() as chooser:
            tab.button("Picture").click()
        chooser.value.set_files(upload("cut.png", blank_png()[:60]))
        tab.refusal("picture")

        tab.go("Notebook")
        tab.button("Continue").click()
        tab.refusal("No model is loaded; choose one")

        tab.go("Parameters")
        tab.number(SLIDER).fill("3")
        tab.refusal("Not saved.")
        tab.button("Save as…").click()
        tab.field("Name of the preset").fill("Story: dark/moody?")
        tab.button("Save").click()
        tab.refusal("a name that a file can have")
        tab.button("Cancel").click()

        tab.go("Model")
        tab.field("Name or address").fill("llama three")
        tab.button("Download").click()
        tab.refusal("Write it as owner/name")

        tab.go("Extensions")
        tab.page.get_by_label("Times").fill("1.5")
        tab.refusal("Type a whole number")
        tab.button("Ask").click()
        expect(tab.text("Not today.")).to_be_in_viewport()


def test_the_model_tab_refuses_nothing_picked_and_a_lora_for_another_model(app, tab, model, tmp_path, monkeypatch):
    def refuse(adapters):
        if adapters:
            raise BadModel("pirate was made for another model.")

    (tmp_path / "loras" / "pirate").mkdir()
    (tmp_path / "loras" / "pirate" / "adapter_config.json").touch()
    monkeypatch.setattr(model, "set_adapters", refuse)
    tab.go("Model")
    tab.page.get_by_role("checkbox", name="pirate").click()
    tab.refusal("made for another model")
    expect(tab.page.get_by_role("checkbox", name="pirate")).not_to_be_checked()

    monkeypatch.setattr(app.library, "models", dict)
    tab.button("Unload").click()
    expect(tab.text("There are none here yet")).to_be_visible()
    tab.button("Load").click()
    tab.refusal("Pick a model first")


def test_a_double_click_does_what_one_click_does(slow_tab, link, app, model):
    tab = slow_tab
    for link.delay_seconds in (0, 0.25):
        chats = len(app.chats.store.chats())
        model.script = ["Slow", gate := threading.Event(), " reply"]
        tab.button("New chat").click()
        tab.box.fill("Hi")
        tab.button("Send").dblclick(delay=80)
        expect(tab.messages).to_have_text(["Hi", "Slow"])
        gate.set()
        expect(tab.messages).to_have_text(["Hi", "Slow reply"])
        tab.button("Branch from here").last.dblclick(delay=80)
        expect(tab.page.locator(".chat h1")).to_have_text("Branch of Hi")

        tab.go("Notebook")
        model.script = [" upon", gate := threading.Event(), " a time"]
        tab.field("Page").fill("Once")
        tab.button("Continue").dblclick(delay=80)
        expect(tab.field("Page")).to_have_value("Once upon")
        gate.set()
        expect(tab.field("Page")).to_have_value("Once upon a time")

        tab.go("Characters")
        name = app.characters.all()[0].name
        tab.choose("Character", name)
        tab.button("Delete").dblclick(delay=80)
        expect(tab.button(f"Bring back {name}")).to_be_visible()
        tab.go("Chat")
        assert len(app.chats.store.chats()) == chats + 2

    assert [one.name for one in app.characters.all()] == ["Tansy"]
    link.delay_seconds = 0
    tab.reload()
    tab.go("Characters")
    tab.button("Bring back Maren Holt").click()
    expect(tab.field("Name")).to_have_value("Maren Holt")


def test_a_restart_with_a_password_shows_the_login_and_keeps_the_edit(start_app, open_tab):
    access = Access({"ada": "secret"})

    def log_in():
        tab.page.get_by_label("Name", exact=True).fill("ada")
        tab.page.get_by_label("Password").fill("secret")
        tab.page.keyboard.press("Enter")
        tab.wait_until_live()

    with start_app() as app, serving(app) as url:
        tab = open_tab(url, **PHONE)
        expect(tab.button("Log out")).to_have_count(0)
        tab.go("Parameters")
        expect(tab.number(SLIDER)).to_be_visible()
    tab.refusal("Longtalk is not running")
    tab.number(SLIDER).fill("700")
    with start_app() as app, serving(app, int(url.rpartition(":")[2]), access):
        expect(tab.page.get_by_label("Password")).to_be_visible()
        log_in()
        wait_until(lambda: app.settings.current.max_prompt_tokens == 700, 20)
        expect(tab.button("Log out")).to_be_visible()
        tab.go("Extensions")  # from the menu, which Log out must not push under the corner
        tab.button("Log out").click()
        expect(tab.page.get_by_label("Password")).to_be_visible()


def test_a_chat_is_given_to_a_character_who_is_then_renamed(app, url, open_tab, model):
    app.characters.save(Character("Odo", nickname="O", description="{{char}} keeps bees."))
    say(app, None, "Imported earlier")
    tab = open_tab(url)
    tab.button("Choose the character").click()
    tab.choose("The chat's character", "Odo")
    tab.button("Save").click()
    expect(tab.page.locator(".chat-link small")).to_have_text("Odo")
    tab.go("Characters")
    tab.choose("Character", "Odo")
    expect(tab.field("Nickname")).to_have_value("O")
    tab.field("Name").fill("Bertram")
    expect(tab.field("Nickname")).to_have_value("")
    tab.go("Chat")
    expect(tab.page.locator(".chat-link small")).to_have_text("Bertram")
    tab.say("Who are you?")
    assert "Bertram keeps bees." in model.last_prompt


def test_an_extension_that_its_saved_value_has_broken_is_mended(start_app, install, open_tab, tmp_path):
    install("fussy", "params = {'share': 0.2}\ndef setup(): assert params['share'] < 0.5")
    (tmp_path / "settings.yaml").write_text("extensions: [fussy]\nfussy-share: 0.6")
    with start_app() as app, serving(app) as url:
        tab = open_tab(url)
        tab.refusal("The extension fussy failed")
        tab.go("Extensions")
        tab.button("Reset the settings of fussy and try again").click()
        expect(tab.page.get_by_label("Share", exact=True)).to_have_value("0.2")
        expect(tab.text("The extension fussy failed")).to_have_count(0)


def test_long_term_memory_refuses_a_share_that_would_disable_it_and_a_warning_can_be_dismissed(start_app, open_tab):
    with start_app() as app, serving(app) as url:
        app.settings.update_param("long_term_memory", "model", "")
        tab = open_tab(url)
        tab.go("Extensions")
        tab.page.get_by_role("checkbox", name="long_term_memory").check()
        (share := tab.page.get_by_label("Share of the prompt", exact=True)).fill("0.6")
        share.blur()
        tab.refusal("at most 0.5")
        assert "long_term_memory-share" not in app.settings.params

        app.extensions.running[-1].host.warn("It recalls by keywords.")
        warning = tab.refusal("It recalls by keywords.")
        tab.button("Got it").click()
        expect(warning).to_have_count(0)
