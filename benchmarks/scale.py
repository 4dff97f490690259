"""Each feature at a heavy user's size and at ten times that: python -m benchmarks.scale

The model is a script that takes no time, so the figures are Longtalk's own. They include HTTP or the WebSocket.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
from websockets.sync.client import ClientConnection, connect

from modules.app import open_services
from modules.config.flags import Flags
from tests.support.files import GPTQ_SAMPLES
from tests.support.scripted import ScriptedModel
from tests.support.servers import serving

from .common import passages, print_row, seconds_for

MESSAGES, CARDS, LORE_ENTRIES, PAGE_WORDS = 10_000, 500, 200, 50_000
Step = tuple[str, Callable[[], object]]


def write_files(folder: Path, times: int) -> tuple[Path, Path]:
    """A chat, and a folder of cards of which the first has a lorebook."""
    log, cards = folder / "chat.jsonl", folder / "cards"
    said = [{"is_user": bool(position % 2), "mes": text} for position, text in enumerate(passages(MESSAGES * times))]
    log.write_text("\n".join(map(json.dumps, said)))
    entries = [{"keys": [f"key{n}"], "content": text} for n, text in enumerate(passages(LORE_ENTRIES * times))]
    cards.mkdir()
    for number, text in enumerate(passages(CARDS * times, words=300)):
        card = {"name": f"Card {number}", "description": text, "character_book": {"entries": entries * (not number)}}
        (cards / f"{number}.json").write_text(json.dumps(card))
    return log, cards


def command(socket: ClientConnection, screen: str, verb: str, **values: Any) -> None:
    socket.send(json.dumps({"screen": screen, "do": verb, "arguments": values, "watch": True, "id": 1}))
    while "answers" not in (message := json.loads(socket.recv())):
        pass
    assert "error" not in message, message


def steps(folder: Path, times: int) -> Iterator[Step]:
    def run(*flags: object) -> None:
        start = [sys.executable, "server.py", "--user-data-dir", folder, *flags]
        subprocess.run([*map(str, start)], check=True, stdout=subprocess.DEVNULL)

    (log, cards), tiny = write_files(folder, times), GPTQ_SAMPLES / "4bit-128g"
    yield "`--help`", partial(run, "--help")
    yield "`--plan`", partial(run, "--plan", "--model", tiny)
    yield "`--import` the chat", partial(run, "--import", log)
    yield "`--import` the cards", partial(run, "--import", cards)

    with (
        open_services(Flags(model=str(tiny), user_data_dir=folder), ScriptedModel().launch) as app,
        serving(app) as url,
        httpx2.Client(base_url=url, timeout=None, event_hooks={"response": [httpx2.Response.raise_for_status]}) as http,
        connect(f"ws{url[4:]}/live", max_size=None) as tab,
    ):
        do, chat = partial(command, tab, "chat"), app.chats.store.chats()[0].id
        do("open", chat=None)
        yield "Open the chat", partial(do, "open", chat=chat)
        yield "Send a message", partial(do, "send", chat=chat, text="Go on.")
        for kind, words in {"a rare word": "#4321", "common words": "the object", "an absent short word": "zq"}.items():
            yield f"Search for {kind}", partial(do, "search", query=words)
        yield "Export the chat", partial(http.get, f"/chats/{chat}.jsonl")
        yield "Branch at its end", partial(do, "branch", message=app.chats.store.messages.shown(chat, last=1)[0].id)
        yield "Delete it", partial(do, "delete", chat=chat)
        do("open", chat=None)
        do("send", chat=None, text="Hi")
        yield "Delete a short chat beside it", partial(do, "delete", chat=app.chats.store.chats()[0].id)

        yield "Open the gallery, the first time", partial(http.get, "/extensions/gallery/cards")
        yield "Search the gallery", partial(http.get, "/extensions/gallery/cards?query=object")
        with_lore = app.chats.role_play.open("Card 0")
        yield "Send a message with the lorebook", partial(do, "send", chat=with_lore, text="What of key7?")

        text = " ".join(passages(PAGE_WORDS * times // 100, words=100))
        yield (
            "Save a Notebook page",
            partial(command, tab, "notebook", "save", page="", revision=0, memory="", text=text),
        )

        roles = ("assistant", "user")
        messages = [
            {"role": roles[position % 2], "content": text}
            for position, text in enumerate(passages(MESSAGES * times // 10))
        ]
        body = {"messages": messages, "max_prompt_tokens": 8192}
        yield "Fit a tenth of the chat through the API", partial(http.post, "/v1/chat/completions", json=body)


def main() -> None:
    rows: dict[str, list[str]] = {}
    for times in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            for name, step in steps(Path(folder), times):
                rows.setdefault(name, []).append(f"{1000 * seconds_for(step):,.0f}")
    print(f"{MESSAGES:,} messages, {CARDS} cards, {LORE_ENTRIES} lorebook entries, a page of {PAGE_WORDS:,} words\n")
    print_row("Milliseconds", "At that size", "At ten times that")
    print_row(*["---"] * 3)
    for name, figures in rows.items():
        print_row(name, *figures)


if __name__ == "__main__":
    main()
