from playwright.sync_api import expect

from tests.support.gguf_models import save_gguf


def test_the_model_tab_names_a_gguf_files_engine_and_changes_it(app, url, open_tab, tmp_path):
    save_gguf(tmp_path / "models" / "m.gguf")
    app.settings.update_model("m.gguf", engine="longtalk")
    app.models.switch_to("m.gguf")
    page = open_tab(url).page
    page.get_by_role("tab", name="Model").click()
    expect(page.get_by_text("It runs on Longtalk's own engine")).to_be_visible()
    page.get_by_label("Engine for GGUF").get_by_text("llama.cpp").click()
    expect(page.get_by_text("It runs on llama.cpp, because that is chosen")).to_be_visible()
