"""How long a user waits, in a real browser with a real model: python -m benchmarks.waits MODEL"""

import argparse
import re
import shutil
import statistics
import subprocess
import sys
import time
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

import psutil
from playwright.sync_api import Page, sync_playwright

from modules.app import open_services
from modules.config.flags import Flags
from modules.contracts.generation import Cancel, Event, Request, Token
from modules.runtime.process import WorkerProcess
from tests.support.servers import serving

from .common import add_folder_option, print_row, seconds_for

RUNS = 5
IDLE_SECONDS = 20
STORY = "Tell me a very long story about a lighthouse."
# For each change to the newest reply: the time of the frame that shows it, and its number of letters.
WATCH_THE_REPLY = """() => {
  window.frames_ = [];
  new MutationObserver(() => requestAnimationFrame(() => {
    const text = document.querySelector(".newest.assistant .text")?.textContent ?? "";
    frames_.push([Date.now() / 1000, text.match(/[a-z]/g)?.length ?? 0]);
  })).observe(document.querySelector(".turns"), { subtree: true, childList: true, characterData: true });
}"""
HAS_A_REPLY = """() => document.querySelector(".newest.assistant .text")?.textContent.trim()"""


class TimedWorker(WorkerProcess):
    made: list[tuple[float, str]]

    def generate(self, request: Request, cancel: Cancel) -> Iterator[Event]:
        self.made = []
        for event in super().generate(request, cancel):
            if isinstance(event, Token):
                self.made.append((time.time(), event.text))
            yield event


def press(page: Page, name: str) -> None:
    """At once, where a click of Playwright's would first wait for the page to hold still."""
    page.get_by_role("button", name=name, exact=True).dispatch_event("click")


def ask_in_a_new_chat(page: Page) -> None:
    press(page, "New chat")
    page.locator(".turn").first.wait_for(state="detached")
    page.get_by_label("Message", exact=True).fill(STORY)
    press(page, "Send")
    page.wait_for_function(HAS_A_REPLY, timeout=0)


def stop(page: Page) -> float:
    started = time.perf_counter()
    press(page, "Stop")
    page.wait_for_function("""() => document.querySelector(".composer .stop").hidden""")
    return time.perf_counter() - started


def as_a_program(page: Page, flags: list[str]) -> dict[str, list[float]]:
    """The model loads meanwhile, as it does at every start but the first."""
    starts, idle = [], []
    for run in range(RUNS):
        started = time.perf_counter()
        with subprocess.Popen([sys.executable, "server.py", *flags], stdout=subprocess.PIPE, text=True) as server:
            assert server.stdout
            page.goto(next(url for line in server.stdout for url in re.findall(r"http://\S+", line)))
            page.locator(".badge").wait_for()
            starts.append(time.perf_counter() - started)
            if run == 0:
                page.locator(".badge .ready").wait_for(timeout=0)
                processes = [root := psutil.Process(server.pid), *root.children(recursive=True)]
                time.sleep(2)
                for process in processes:
                    process.cpu_percent()
                time.sleep(IDLE_SECONDS)
                idle.append(sum(process.cpu_percent() for process in processes))
            page.goto("about:blank")
            server.terminate()
            server.communicate()
    return {"From the start to a usable page (s)": starts, "Idle, with a tab open (% of a core)": idle}


def while_chatting(page: Page, model: str, folder: Path) -> dict[str, list[float]]:
    answers, delays, stops = [], list[float](), []
    with open_services(Flags(user_data_dir=folder, precision="4-bit"), TimedWorker) as app, serving(app) as url:
        page.goto(url)
        page.locator(".badge").wait_for()
        for _ in range(RUNS):
            app.models.unload()
            app.models.load(model)
            answers.append(seconds_for(lambda: ask_in_a_new_chat(page)))
            stop(page)

            page.evaluate(WATCH_THE_REPLY)
            ask_in_a_new_chat(page)
            time.sleep(3)
            stops.append(1000 * stop(page))
            worker, frames = app.models.require().process, page.evaluate("frames_")
            assert isinstance(worker, TimedWorker)
            frames = [frame for frame in frames if frame[0] > worker.made[0][0]]
            letters = accumulate(len(re.findall("[a-z]", text)) for _, text in worker.made)
            for (made, _), count in zip(worker.made, letters, strict=True):
                if (shown := bisect_left(frames, count, key=lambda frame: frame[1])) < len(frames):
                    delays.append(1000 * max(0, frames[shown][0] - made))
            page.reload()
            page.locator(".badge").wait_for()
        page.goto("about:blank")
    return {
        "From loading a model to its first word (s)": answers,
        "From a token to the screen (ms)": delays,
        "From Stop to the end of the reply (ms)": stops,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    add_folder_option(parser)
    options = parser.parse_args()
    flags = ["--user-data-dir", str(options.folder), "--listen-port", "0", "--model", options.model, "--quantize", "4"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        rows = as_a_program(page, flags) | while_chatting(page, options.model, options.folder)
    print_row("Wait", "Median", "95th percentile")
    print_row(*["---"] * 3)
    for name, figures in rows.items():
        print_row(name, f"{statistics.median(figures):.3g}", f"{sorted(figures)[int(0.95 * len(figures))]:.3g}")


if __name__ == "__main__":
    main()
