from playwright.sync_api import expect

from modules.web.access import Access
from tests.support.scripted import wait_until
from tests.support.servers import serving


def test_an_extension_is_enabled_set_and_still_at_work_after_a_restart(start_app, open_tab):
    with start_app() as app, serving(app) as url:
        tab = open_tab(url)
        tab.go("Extensions")
        expect(tab.text("It signs each reply")).to_be_visible()
        tab.page.get_by_label("example", exact=True).check()
        tab.page.get_by_label("Signature").fill(" Over.")
        wait_until(lambda: app.settings.params.get("example-signature") == " Over.")

    with start_app() as app, serving(app, access=Access({"ada": "secret"})) as url:
        tab.page.goto(url)
        tab.page.get_by_label("Name").fill("ada")
        tab.page.get_by_label("Password").fill("secret")
        tab.page.keyboard.press("Enter")
        tab.wait_until_live()
        tab.say("Hi")
        expect(tab.messages).to_have_text(["Hi", "Very well. Over."])
        tab.go("Extensions")
        expect(tab.page.get_by_label("Signature")).to_have_value(" Over.")


def test_a_fault_in_an_extensions_own_control_is_named(start_app, install, open_tab):
    install("brittle", "import gradio as gr\ndef ui(): gr.Button('Press').click(lambda: 1 / 0)")
    with start_app("--extensions", "brittle") as app, serving(app) as url:
        tab = open_tab(url)
        tab.go("Extensions")
        tab.button("Press").click()
        expect(tab.page.locator("#problems")).to_contain_text(
            "brittle failed in one of its controls: ZeroDivisionError"
        )
