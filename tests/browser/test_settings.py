import threading

from playwright.sync_api import expect

from modules.catalog.memory import library_bytes
from modules.config.schema import Settings
from modules.contracts.models import ALL_SAMPLERS, ModelInfo, Progress
from modules.web.ui.parameters.screen import FOLDED_UNDER_SAMPLERS
from tests.config.test_store import CHANGED
from tests.support.browser import SLIDER
from tests.support.files import GPTQ_SAMPLES
from tests.support.scripted import wait_until
from tests.support.servers import serving
from tests.support.torch_models import save_tiny

TICKED = {"theme": "Dark", "chat_mode": "Plain transcript", "mirostat_mode": "Version 2"}
TYPED = {key: value for key, value in CHANGED.items() if key not in [*TICKED, "sampler_priority"]} | {
    "stop_strings": "\\nYou:\n no \n1\nyes: #",
    "model_folders": CHANGED["model_folders"][0],
    "dry_sequence_breakers": "\\n\n#",
    "banned_words": "a shiver\n猫",
    "custom_token_bans": "5, 70",
}


def control(tab, key):
    return tab.page.locator(f"#{key}").locator("input:not([type=range]), textarea")


def unfold(tab):
    tab.go("Parameters")
    for title in FOLDED_UNDER_SAMPLERS:
        tab.page.locator("summary", has_text=title).click()


def expect_changed(tab):
    unfold(tab)
    for key, value in TYPED.items():
        if isinstance(value, bool):
            expect(control(tab, key)).to_be_checked(checked=value)
        else:
            expect(control(tab, key)).to_have_value(str(value))
    for label in TICKED.values():
        expect(tab.page.get_by_role("radio", name=label)).to_be_checked()
    expect(tab.page.locator("#sampler_priority li").last).to_contain_text("Min-p")
    expect(tab.page.locator("body.dark")).to_be_visible()


def test_every_control_is_saved_at_once_and_holds_in_a_second_tab_a_reload_and_a_restart(start_app, open_tab):
    with start_app() as app, serving(app) as url:
        tab = open_tab(url)
        unfold(tab)
        for key, value in TYPED.items():
            if isinstance(value, bool):
                control(tab, key).set_checked(value)
            else:
                control(tab, key).fill(str(value))
        other = open_tab(url)
        for label in TICKED.values():
            tab.page.get_by_role("radio", name=label).check()
        tab.button("Move XTC up").click()
        wait_until(lambda: tab.page.wait_for_timeout(20) or app.settings.current == Settings(**CHANGED), 20)
        expect_changed(other)
        tab.reload()
        expect_changed(tab)
    with start_app() as app, serving(app) as url:
        expect_changed(open_tab(url))


def test_presets_are_chosen_changed_saved_and_deleted(tab, app):
    app.presets.save("Mine", {"top_k": 9})
    tab.go("Parameters")
    tab.number("Temperature").fill("0.3")
    expect(tab.text("Changed since you chose it: Temperature")).to_be_visible()
    tab.button("Undo my changes").click()
    expect(tab.number("Temperature")).to_have_value("0.7")
    tab.choose("Preset", "Precise")
    expect(tab.number("Temperature")).to_have_value("0.3")

    tab.button("Save as…").click()
    tab.page.get_by_label("Name of the preset").fill("mine")
    tab.button("Save").click()
    expect(tab.text("You have another preset of this name")).to_be_visible()
    assert app.presets.read("Mine")["top_k"] == 9
    tab.button("Replace it").click()
    expect(tab.chosen("Preset")).to_have_text("Mine")
    assert app.presets.read("Mine") == app.presets.read("Precise")

    tab.button("Delete…").click()
    tab.button("Delete this preset").click()
    expect(tab.text("These values belong to no preset")).to_be_visible()
    assert "Mine" not in app.presets.names()


def test_typing_dragging_and_resetting_all_save(tab, app):
    def saved(key, value):
        wait_until(lambda: tab.page.wait_for_timeout(20) or getattr(app.settings.current, key) == value, seconds=10)

    tab.go("Parameters")
    control(tab, "system_prompt").clear()
    control(tab, "system_prompt").press_sequentially("You keep a lighthouse, and you like to talk.", delay=15)
    saved("system_prompt", "You keep a lighthouse, and you like to talk.")
    expect(control(tab, "system_prompt")).to_have_value("You keep a lighthouse, and you like to talk.")

    control(tab, "system_prompt").press("Backspace")
    saved("system_prompt", "You keep a lighthouse, and you like to talk")

    tab.number(SLIDER).fill("3")
    expect(tab.text("Not saved.")).to_be_visible()
    tab.number(SLIDER).press_sequentially("00")
    saved("max_prompt_tokens", 300)
    expect(tab.text("Not saved.")).to_have_count(0)

    tab.page.get_by_label(f"range slider for {SLIDER}").click()
    expect(tab.number(SLIDER)).not_to_have_value("300", timeout=1000)  # the box follows once it has lost the focus
    assert int(tab.number(SLIDER).input_value()) > 10_000
    saved("max_prompt_tokens", int(tab.number(SLIDER).input_value()))
    tab.page.locator("#max_prompt_tokens").get_by_role("button").click()
    saved("max_prompt_tokens", 8192)

    tab.number(SLIDER).fill("100000")
    expect(tab.page.get_by_label(f"range slider for {SLIDER}")).to_have_attribute("max", "100000")
    tab.number(SLIDER).blur()
    saved("max_prompt_tokens", 100_000)


def test_opening_the_page_saves_neither_flags_nor_defaults(start_app, open_tab, tmp_path):
    with start_app("--max-prompt-tokens", "777", "--load-in-4bit") as app, serving(app) as url:
        tab = open_tab(url)
        tab.go("Parameters")
        expect(tab.number(SLIDER)).to_have_value("777")
        tab.number(SLIDER).click()
        tab.go("Model")
        expect(tab.page.get_by_label("4 bits (bitsandbytes)")).to_be_checked()
    assert not (tmp_path / "settings.yaml").exists()


def test_a_bad_settings_file_is_shown_with_its_line(start_app, open_tab, tmp_path):
    (tmp_path / "settings.yaml").write_text("seed: 1\ntop_k: [\n")
    with start_app() as app, serving(app) as url:
        expect(open_tab(url).text("settings.yaml, line")).to_be_in_viewport(ratio=1)


def test_from_no_model_to_a_loaded_one_and_back(start_app, open_tab, model, tmp_path):
    save_tiny(tmp_path / "models" / "plain", "llama")
    model.load_script = [Progress("Reading the weights", 0.5), gate := threading.Event()]
    model.info = ModelInfo(1024, "a script", True, ALL_SAMPLERS - {"min_p"})
    with start_app(load=False) as app, serving(app) as url:
        tab = open_tab(url)
        tab.send("Hi")
        expect(tab.text("No model is loaded; choose one")).to_be_visible()
        tab.button("Choose a model").click()
        tab.choose("Model", "plain (123 thousand parameters, 32-bit")
        expect(tab.page.locator("#model-picker")).to_contain_text("123 thousand")
        tab.page.get_by_label("8 bits", exact=True).check()
        tab.button("Load").click()
        expect(tab.page.locator("#model progress")).to_have_attribute("value", "0.5")
        gate.set()
        expect(tab.text("loaded as 8-bit")).to_be_visible()

        tab.choose("Model", "tiny")
        expect(tab.page.get_by_label("As saved")).to_be_checked()
        tab.go("Parameters")
        expect(tab.text("This model takes 512")).to_be_visible()
        expect(tab.number(SLIDER)).to_have_value("8192")
        expect(tab.text("loader ignores: Min-p")).to_be_visible()
        tab.go("Model")
        tab.button("Unload").click()
        expect(tab.text("No model is loaded")).to_be_visible()


def test_loras_are_added_weighed_and_removed_without_loading_again(tab, app, model, tmp_path):
    def applied(expected):
        wait_until(lambda: tab.page.wait_for_timeout(20) or {a.name: a.weight for a in model.adapters} == expected, 10)

    (tmp_path / "loras" / "pirate").mkdir()
    (tmp_path / "loras" / "pirate" / "adapter_config.json").touch()
    tab.go("Model")
    tab.button("Rescan").click()
    tab.page.get_by_role("checkbox", name="pirate").check()
    applied({"pirate": 1})
    tab.number("Weight of pirate").fill("0.5")
    applied({"pirate": 0.5})
    assert app.settings.for_model("tiny").loras == {"pirate": 0.5}
    tab.page.get_by_role("checkbox", name="pirate").click()
    applied({})
    expect(tab.page.get_by_role("checkbox", name="pirate")).not_to_be_checked()
    assert len(model.specs) == 1


def test_the_memory_bars_follow_the_slider_before_loading(start_app, open_tab, smol):
    flags = ("--model-dir", str(smol.parent), "--cpu-memory", f"{1170 + (library_bytes() >> 20)}MiB")
    with start_app(*flags, load=False) as app, serving(app) as url:
        tab = open_tab(url)
        tab.go("Model")
        tab.choose("Model", smol.name)
        expect(tab.text("It does not fit")).to_contain_text("lower the maximum prompt size to")
        expect(tab.text("cache 189 MB")).to_be_visible()
        tab.go("Parameters")
        tab.number(SLIDER).fill("512")
        tab.go("Model")
        expect(tab.text("cache 24 MB")).to_be_visible()
        expect(tab.text("It fits")).to_be_visible()
        tab.page.get_by_label("8-bit", exact=True).check()
        expect(tab.text("cache 13 MB")).to_be_visible()


def test_a_preset_and_a_model_are_picked_with_the_keyboard(app, url, open_tab, tmp_path):
    (tmp_path / "models" / "zed").symlink_to(GPTQ_SAMPLES / "3bit-128g")
    app.settings.update_model("zed", disk=True)
    tab = open_tab(url)
    tab.go("Parameters")
    expect(tab.chosen("Preset")).to_have_text("Balanced")
    tab.picker("Preset").press("ArrowDown")
    wait_until(lambda: app.settings.current.preset == "Precise", seconds=20)

    tab.go("Model")
    expect(tab.chosen("Model")).to_contain_text("tiny")
    tab.picker("Model").press("z")
    expect(tab.page.get_by_label("Disk offload")).to_be_checked()
