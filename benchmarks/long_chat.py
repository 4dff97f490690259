"""What a chat's length costs in a real browser: python -m benchmarks.long_chat

The model is a script that takes no time, so the figures are Longtalk's own. The prompt limit is low enough for both
chats to fill it, since a prompt costs what it holds, however long its chat is.
"""

import shutil
import statistics
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from modules.app import open_services
from modules.config.flags import Flags
from modules.conversation.records import NewChat, NewMessage
from modules.web.services import Services
from tests.support.files import GPTQ_SAMPLES
from tests.support.scripted import ScriptedModel
from tests.support.servers import serving

from .common import passages, print_row, seconds_for

LENGTHS = (10, 10_000)
PROMPT_TOKENS = 512
REPLY_TOKENS = 400
ROUNDS = 7
LAST_TEXT_ENDS_WITH = (
    """end => [...document.querySelectorAll("article > .text")].at(-1)?.textContent.trim().endsWith(end)"""
)


def add_chat(services: Services, length: int, number: int) -> str:
    texts = [f"{text}.{number}" for text in passages(length)]
    messages = [NewMessage("assistant" if position % 2 else "user", [text]) for position, text in enumerate(texts)]
    return services.chats.store.create(NewChat(f"Chat {number}", messages))


def milliseconds_until(page: Page, end: str, action: Callable[[], object]) -> float:
    return 1000 * seconds_for(lambda: (action(), page.wait_for_function(LAST_TEXT_ENDS_WITH, arg=end)))


def measure(page: Page, services: Services, model: ScriptedModel, length: int, number: int) -> list[float]:
    """On a chat that has never been opened."""
    link = page.locator(f'.chat-link[data-key="{add_chat(services, length, number)}"]')
    link.wait_for()
    opening = milliseconds_until(page, f"#{length - 1}.{number}", link.click)
    model.script = ["first", gate := threading.Event(), *[" word"] * (REPLY_TOKENS - 2), " last"]
    box = page.get_by_label("Message", exact=True)
    box.fill("Go on.")
    sending = milliseconds_until(page, "first", lambda: box.press("Enter"))
    return [opening, sending, milliseconds_until(page, "last", gate.set)]


def main() -> None:
    model = ScriptedModel()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        flags = Flags(
            model=str(GPTQ_SAMPLES / "4bit-128g"), max_prompt_tokens=PROMPT_TOKENS, user_data_dir=Path(folder)
        )
        with open_services(flags, model.launch) as services, serving(services) as url:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(url)
            runs: dict[int, list[list[float]]] = {length: [] for length in LENGTHS}
            for number, length in enumerate(LENGTHS * ROUNDS):
                runs[length].append(measure(page, services, model, length, number))
            page.close()
    print_row("Messages", "Open (ms)", "Send, to the first word (ms)", f"Stream {REPLY_TOKENS} tokens (ms)")
    print_row(*["---"] * 4)
    for length, rounds in runs.items():
        print_row(f"{length:,}", *(round(statistics.median(times)) for times in zip(*rounds, strict=True)))


if __name__ == "__main__":
    main()
