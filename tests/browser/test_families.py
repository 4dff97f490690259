import pytest
from playwright.sync_api import expect

from modules.conversation.characters import Character
from modules.runtime.process import WorkerProcess
from tests.support.families import save_family
from tests.support.servers import serving


@pytest.mark.parametrize(
    ("kind", "flags"), [("gguf", ["--loader", "llama.cpp"]), pytest.param("folder", [], marks=pytest.mark.soak)]
)
def test_reasoning_in_control_tokens_and_channels_is_folded_away(start_app, open_tab, tmp_path, kind, flags):
    with start_app(*flags, load=False, launch=WorkerProcess) as app, serving(app) as url:
        app.settings.update(temperature=0, thinking="high")
        tab = open_tab(url)
        for name in ("ministral", "gemma4", "gpt-oss"):
            app.models.switch_to(save_family(tmp_path / "models", name, kind))
            tab.button("New chat").click()
            tab.say(name)
            expect(tab.messages).to_have_text([name, "Three"])
            expect(tab.page.locator(".reasoning .text")).to_have_text("Add them.")


def test_a_line_of_the_users_in_a_characters_reasoning_does_not_end_the_reply(app, url, open_tab, model):
    app.settings.update(user_name="Ines")
    app.chats.role_play.open(app.characters.save(Character("Odo")).id)
    model.script = ["<think>", "She said", "\nInes:", " hello", "</think>", "Odo:", " Welcome.", "\nInes:", " Thanks"]
    tab = open_tab(url)
    tab.say("Hello")
    expect(tab.messages).to_have_text(["Hello", "Welcome."])
