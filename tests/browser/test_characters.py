import base64
import json

from PIL import Image
from playwright.sync_api import expect

from modules.conversation.characters import Character
from modules.conversation.characters.lorebook import LoreEntry
from tests.support.scripted import wait_until

HOSTILE = "<img src=x onerror=alert(1)> #?%"


def field(tab, label):
    return tab.page.locator("#characters").get_by_role("textbox", name=label).first


def open_editor(tab):
    tab.go("Characters")
    expect(field(tab, "Description")).not_to_have_value("")


def test_the_characters_tab(app, tab, tmp_path):
    """One visit, since opening the page takes longer than the steps."""
    open_editor(tab)
    import_by_upload_and_by_path(tab, tmp_path)
    pick_with_the_keyboard(tab)
    create_edit_export_delete_and_bring_back(app, tab, tmp_path)


def create_edit_export_delete_and_bring_back(app, tab, tmp_path):
    def saved():
        return app.characters.get("Amy")

    field(tab, "New character's name").fill("Amy")
    tab.button("Create").click()
    expect(field(tab, "Description")).to_have_value("")
    app.characters.save(Character("Amy", "Amy", scenario="From another tab"))

    field(tab, "Description").press_sequentially("Talll")
    field(tab, "Description").press("Backspace")
    tab.button("Add greeting").click()
    expect(tab.chosen("Greetings")).to_have_text("2. New greeting")
    field(tab, "Greeting").fill("Yo")
    tab.button("Add entry").click()
    field(tab, "Keywords").fill("inn, pub")
    field(tab, "What the model is told").fill("It is full.")
    tab.page.get_by_role("checkbox", name="Constant").check()
    entries = (LoreEntry(("inn", "pub"), "It is full.", constant=True),)
    wait_until(lambda: saved().lorebook.entries == entries)
    assert (saved().description, saved().scenario, saved().greetings) == ("Tall", "From another tab", ("Yo",))

    tab.button("Remove entry").click()
    wait_until(lambda: not saved().lorebook.entries)
    tab.button("Put it back").click()
    wait_until(lambda: saved().lorebook.entries == entries)

    Image.new("RGB", (30, 40)).save(tmp_path / "face.jpg")
    with tab.page.expect_file_chooser() as chooser:
        tab.button("Picture").click()
    chooser.value.set_files(tmp_path / "face.jpg")
    expect(tab.page.get_by_alt_text("Picture of Amy")).to_be_visible()
    with tab.page.expect_download() as download:
        tab.text("Export card").click()
    card = Image.open(download.value.path())
    assert (download.value.suggested_filename, card.size) == ("Amy.png", (30, 40))
    assert json.loads(base64.b64decode(card.text["chara"]))["data"]["description"] == "Tall"

    tab.page.locator("#characters").get_by_role("button", name="Delete").click()
    wait_until(lambda: not saved())
    tab.button("Bring back Amy").click()
    expect(field(tab, "Description")).to_have_value("Tall")


def import_by_upload_and_by_path(tab, tmp_path):
    folder = tmp_path / "elsewhere"
    folder.mkdir()
    (folder / "card.json").write_text(json.dumps({"name": HOSTILE, "description": "Odd"}))
    (folder / "bad.json").write_text("{")
    Image.new("RGB", (3, 4)).save(folder / "card.png")
    report = tab.page.locator("#import-report")

    tab.page.locator("#import-files input[type=file]").set_input_files(sorted(folder.iterdir()))

    expect(report).to_contain_text("Imported: 1. Nothing to add: 1. Not imported: 1.")
    expect(report.locator("li").first).to_contain_text("Line 1 is not valid JSON")
    expect(report).to_contain_text(HOSTILE)
    expect(field(tab, "Description")).to_have_value("Odd")
    expect(tab.page.get_by_alt_text(f"Picture of {HOSTILE}")).not_to_have_js_property("naturalWidth", 0)

    field(tab, "Or a whole folder").fill(f'"{folder}"')
    tab.button("Import folder").click()
    expect(report).to_contain_text("Already here: 1.")


def pick_with_the_keyboard(tab):
    tab.picker("Character").press_sequentially("Qui")
    expect(field(tab, "Tags")).to_have_value("writing, editor, helper")
