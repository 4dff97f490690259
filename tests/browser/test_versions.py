import threading
import time
from dataclasses import replace

from playwright.sync_api import expect

from modules.contracts.generation import Priority
from modules.conversation.generation import versions_ahead
from tests.support.gguf_models import save_gguf
from tests.support.scripted import wait_until


def test_three_more_versions_are_written_together_and_stop_ends_them_all(tab, model):
    model.info = replace(model.info, parallel=8)
    tab.say("Hello.")
    model.script = ["Another", threading.Event()]
    tab.button("Write 3 more").dblclick()
    expect(tab.text("2 / 4")).to_be_visible()
    tab.button("Next swipe (version)").click()
    expect(tab.text("3 / 4")).to_be_visible()
    expect(tab.messages.last).to_have_text("Another")
    tab.button("Stop").click()
    expect(tab.button("Send")).to_be_visible()
    assert len(model.requests) == 4


def test_a_version_is_written_ahead_only_while_the_tab_is_in_sight(tab, model, monkeypatch):
    monkeypatch.setattr(versions_ahead, "PAUSE_SECONDS", 0)
    monkeypatch.setattr("psutil.sensors_battery", lambda: None)
    tab.say("Hello.")
    model.next_scripts = [["Second"], ["Third"]]
    tab.button("Regenerate").click()
    wait_until(lambda: not model.next_scripts)
    tab.page.evaluate("""Object.defineProperty(document, "hidden", { value: true });
        document.dispatchEvent(new Event("visibilitychange"))""")
    time.sleep(0.5)
    tab.button("Regenerate").click()
    expect(tab.messages.last).to_have_text("Third")
    time.sleep(0.3)
    assert [request.priority for request in model.requests] == [Priority.PAGE, Priority.PAGE, Priority.BACKGROUND]


def test_the_model_tab_offers_the_draft_models_that_are_here(app, tab, tmp_path):
    for name, blocks in (("large", 14), ("small", 1)):
        save_gguf(tmp_path / "models" / f"{name}.gguf", num_hidden_layers=blocks)
    app.settings.update_model("large.gguf", engine="longtalk")
    app.models.switch_to("large.gguf")
    tab.go("Model")
    tab.page.locator("summary", has_text="Speed").click()
    expect(tab.chosen("Draft model")).to_have_text("Automatic (small.gguf)")
    tab.choose("Draft model", "None")
    wait_until(lambda: app.settings.for_model("large.gguf").draft_model == "none")
