"""A message's parts and stats on the page."""

import re
import threading

import pytest
from playwright.sync_api import expect

from modules.contracts.messages import Reasoning, Text, ToolCall, ToolResult
from modules.conversation.records import NewChat, NewMessage, ReplyStats, VersionDetails
from tests.support.browser import PHONE
from tests.support.scripted import wait_until

MODEL = "unsloth/Qwen3.5-35B-A3B-Instruct-2507-UD-Q4_K_XL.gguf"
TOOL_USE = (Text("Let me look."), ToolCall("a", "<i>tide", '{"port": "<b>"}'), ToolResult("a", "<i>tide", "*Noon*"))


@pytest.mark.parametrize("device", [{}, PHONE], ids=["wide", "phone"])
def test_each_version_shows_its_parts_and_stats_and_the_page_stays_still(app, url, open_tab, device):
    messages = app.chats.store.messages
    earlier = VersionDetails(TOOL_USE, "Ines", "tiny", ReplyStats(7, 2))
    turns = [
        NewMessage("user", ["When is high tide? " * 150]),
        NewMessage("assistant", ["Let me look."], details=[earlier]),
    ]
    chat = app.chats.store.create(NewChat("Tides", turns))
    tab = open_tab(url, **device)
    page, facts = tab.page, tab.page.locator(".facts span")
    expect(facts).to_have_text(["tiny", "7 tokens", "3.5 tokens/s"])
    expect(page.locator("article header b")).to_have_text("Ines")
    tab.text("Tool call: <i>tide").click()
    tab.text("Tool result: <i>tide").click()
    expect(page.locator(".tool-use .text")).to_have_text(['{"port": "<b>"}', "*Noon*"], use_inner_text=True)

    for position, ending in ((1, "length"), (2, "stop")):
        reply = messages.start_reply(chat, position, NewMessage("assistant", [""], model=MODEL))
        messages.extend_reply(reply, [Reasoning("The moon.")])
        expect(page.locator(".newest summary")).to_have_text(["Thinking"])
        expect(page.locator(".newest .reasoning .text")).to_be_hidden()
        messages.extend_reply(reply, [Text("<think>At noon.")])
        expect(tab.messages.last).to_have_text("<think>At noon.")
        before = tab.messages.last.bounding_box(), page.locator(".newest").bounding_box()

        messages.finish_reply(chat, reply, ending, None, ReplyStats(1234, 50, 71.2))
        expect(page.locator(".newest summary")).to_have_text("Thought for 1 min 11 s")
        assert (tab.messages.last.bounding_box(), page.locator(".newest").bounding_box()) == before
        for words in ("Qwen3.5-35B", "1,234 tokens", "25 tokens/s"):
            expect(page.locator(".newest .facts span", has_text=words)).to_be_in_viewport(ratio=1)

    tab.button("Previous swipe (version)").click()
    expect(facts.first).to_have_text("tiny")


@pytest.mark.parametrize("device", [{}, PHONE], ids=["wide", "phone"])
def test_thinking_is_steered_as_far_as_the_model_allows(app, url, open_tab, monkeypatch, device):
    def offer(*choices):
        thinking = app.models.status.model.format.thinking
        monkeypatch.setattr(thinking, "choices", choices)
        monkeypatch.setattr(thinking, "under", lambda wanted: wanted if wanted in choices else choices[1])
        tab.reload()

    tab = open_tab(url, **device)
    expect(tab.page.locator(".thinking")).to_have_count(0)

    offer("off", "on")
    expect(switch := tab.page.get_by_role("switch", name="Think")).to_be_checked()
    switch.click()
    wait_until(lambda: app.settings.current.thinking == "off")
    tab.button("Start reply").click()
    expect(tab.text("Replies start with")).to_be_visible()
    expect(switch).not_to_be_checked()

    offer("low", "medium", "high")
    expect(tab.chosen("Reasoning effort")).to_have_text("Medium")
    tab.choose("Reasoning effort", "High")
    expect(tab.page.locator(".thinking small")).to_have_text("high")
    expect(tab.picker("Reasoning effort")).to_be_in_viewport(ratio=1)
    assert app.settings.current.thinking == "high"


def test_a_reply_that_was_stopped_while_thinking_goes_on_and_is_edited_by_its_answer(tab, model):
    model.script = ["<think>", "The moon", threading.Event()]
    tab.send("When?")
    tab.text("Thinking").click()
    expect(reasoning := tab.page.locator(".reasoning .text")).to_have_text("The moon")
    tab.button("Stop").click()
    expect(tab.text("Stopped")).to_be_visible()

    model.script = [" is full.", "</think>", "At noon."]
    tab.button("Continue").click()
    expect(tab.messages.last).to_have_text("At noon.")
    expect(tab.page.locator(".facts > span")).to_have_text(["tiny", "5 tokens", re.compile("tokens/s")])
    expect(tab.text("Thought for")).to_be_visible()

    tab.button("Edit").last.click()
    expect(tab.field("New text")).to_have_value("At noon.")
    tab.field("New text").fill("At one.")
    tab.button("Save").click()
    expect(tab.messages.last).to_have_text("At one.")
    expect(reasoning).to_have_text("The moon is full.")
