from playwright.sync_api import expect

from tests.support.browser import SLIDER
from tests.support.servers import running

SYSTEM = "You keep a lighthouse."


def test_the_slider_holds_across_a_restart_and_for_thirty_turns(smol, tmp_path, open_tab):
    with running(tmp_path) as program:
        tab = open_tab(program.url)
        tab.go("Parameters")
        tab.page.get_by_label("System prompt").fill(SYSTEM)
        tab.number("Maximum reply size in tokens").fill("6")
        tab.page.get_by_label(f"range slider for {SLIDER}").fill("300")
        tab.page.wait_for_timeout(1000)

    with running(tmp_path, "--model", smol) as program:
        tab = open_tab(program.url)
        tab.go("Parameters")
        expect(tab.number(SLIDER)).to_have_value("300")
        tab.go("Chat")
        program.wait_for_model()
        for turn in range(30):
            tab.say(f"Tell me about ship number {turn}.")
        expect(tab.text("The model's view begins here")).to_be_visible()

    assert len(program.prompts) == program.log.count("Output generated in") == 30
    assert max(size for size, _ in program.prompts) > 250
    for turn, (size, prompt) in enumerate(program.prompts):
        assert size <= 300 and SYSTEM in prompt and f"ship number {turn}." in prompt
        assert f"context {size}," in program.log
