"""A message's parts and stats on the page."""

import pytest
from playwright.sync_api import expect

from modules.contracts.messages import Reasoning, Text, ToolCall, ToolResult
from modules.conversation.records import NewChat, NewMessage, ReplyStats, VersionDetails
from tests.support.browser import PHONE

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
