import pytest

from modules.contracts.errors import BadInput

NAME = "long_term_memory"


@pytest.mark.parametrize("share", [0.6, 0, None, "half", float("nan")])
def test_a_refused_value_is_neither_taken_nor_saved(start_app, share):
    with start_app("--extensions", NAME) as app:
        params = app.extensions.running[-1].params
        with pytest.raises(BadInput, match=r"at most 0\.5"):
            params["share"] = share
        assert params["share"] == 0.25 and not app.settings.params


def test_a_saved_value_that_is_refused_costs_neither_the_extension_nor_the_other_values(start_app, tmp_path):
    (tmp_path / "settings.yaml").write_text(f"{NAME}-share: 0.6\n{NAME}-other_chats: true")
    with start_app("--extensions", NAME) as app:
        params = app.extensions.running[-1].params
        assert NAME in app.extensions.in_use and (params["share"], params["other_chats"]) == (0.25, True)
        assert f"{NAME}-share" in app.extensions.problems[0]


def test_a_failed_extension_works_again_once_its_params_are_reset(start_app, install, tmp_path):
    install("split", "params = {'parts': 2}\ndef setup(): 1 / params['parts']")
    install("split-more", "params = {'parts': 2}")
    (tmp_path / "settings.yaml").write_text("extensions: [split]\nsplit-parts: 0\nsplit-more-parts: 5")
    with start_app() as app:
        assert app.extensions.in_use == []
        app.extensions.reset_params("split")
        assert app.extensions.in_use == ["split"] and not app.extensions.problems
    with start_app() as app:
        assert app.extensions.in_use == ["split"] and app.settings.params == {"split-more-parts": 5}
