from PIL import Image
from playwright.sync_api import expect

from tests.support.servers import serving


def test_a_dropped_card_appears_and_the_keyboard_alone_opens_its_chat(start_app, open_tab, tmp_path):
    (folder := tmp_path / "characters").mkdir()
    (folder / "abel.yaml").write_text("name: Abel\ngreeting: Hello.\ntags: [sea]")
    (folder / "abel.png").write_text("not a picture")
    with start_app("--extensions", "absent") as app, serving(app) as url:
        tab = open_tab(url)
        expect(tab.text("The extension absent is not installed")).to_be_visible()
        tab.go("Characters")
        expect(tab.button("Chat with Abel")).to_be_visible()
        expect(tab.button("Chat with Abel").locator("img")).to_have_count(0)

        Image.new("RGB", (1200, 1800), "teal").save(folder / "zoë #1.png")
        (folder / "zoë #1.yaml").write_text("name: Zoë\ngreeting: Mind the step.\ntags: [sea]", encoding="utf-8")
        picture = tab.button("Chat with Zoë").locator("img")
        expect(picture).not_to_have_js_property("naturalWidth", 0)
        assert picture.evaluate("picture => picture.naturalWidth") < 600

        tab.page.get_by_label("Search characters").fill("sea")
        tab.page.keyboard.press("Enter")
        expect(tab.button("Chat with Abel")).to_be_focused()
        tab.page.keyboard.press("ArrowRight")
        tab.page.keyboard.press("Enter")
        expect(tab.messages).to_have_text(["Mind the step."])
        expect(tab.messages).to_be_visible()
