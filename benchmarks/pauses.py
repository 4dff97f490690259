"""What a chat gains from the pauses in it: a KV cache that is on the disk, and a version that is written ahead.

The API gets neither, so this uses the services behind the page.
"""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from modules.app import open_services
from modules.config.command_line import parse_flags
from modules.conversation.records import NewChat, NewMessage
from modules.runtime.process import WorkerProcess
from modules.web.services import Services

from .common import print_row, prose

CHAT_TOKENS, MESSAGE_CHARACTERS, NEW_TOKENS = 4000, 400, 96
PAUSE_SECONDS = 20
QUESTION = "Leave all that. Tell me a story about a night train."


def compare(flags: Sequence[object]) -> None:
    with tempfile.TemporaryDirectory() as folder:

        @contextmanager
        def started() -> Iterator[Services]:
            with open_services(parse_flags([*map(str, flags), "--user-data-dir", folder]), WorkerProcess) as app:
                app.models.require()
                app.settings.update(max_new_tokens=NEW_TOKENS, ban_eos_token=True)
                yield app

        with started() as app:
            chat = _long_chat(app)
            cold, _ = _timed(app, chat, lambda: app.chats.send(chat, QUESTION))
            time.sleep(PAUSE_SECONDS)
        with started() as app:
            app.chats.versions_ahead.viewers.add(lambda: chat)
            restarted, _ = _timed(app, chat, lambda: app.chats.send(chat, "Go on."))
            _, usual = _timed(app, chat, lambda: app.chats.regenerate(chat))
            time.sleep(PAUSE_SECONDS)
            _, ahead = _timed(app, chat, lambda: app.chats.regenerate(chat))
    print_row("Seconds", "Without", "With", "Share")
    print_row(*["---"] * 4)
    for row, without, gained in (
        (f"First word in a chat of {CHAT_TOKENS:,} tokens, after a restart", cold, restarted),
        (f"Regenerate, to the last of {NEW_TOKENS} tokens", usual, ahead),
    ):
        print_row(row, f"{without:.2f}", f"{gained:.2f}", f"{gained / without:.3f}")


def _long_chat(app: Services) -> str:
    text, model, messages = prose(), app.models.require(), list[NewMessage]()
    while sum(model.process.count([message.versions[0] for message in messages])) + 5 * len(messages) < CHAT_TOKENS:
        for role in ("user", "assistant"):
            messages.append(NewMessage(role, [text[len(messages) * MESSAGE_CHARACTERS :][:MESSAGE_CHARACTERS]]))
    return app.chats.store.create(NewChat("Long", messages))


def _timed(app: Services, chat: str, ask: Callable[[], object]) -> tuple[float, float]:
    """Seconds until the store has the reply's first word, and all of it."""
    started = time.perf_counter()
    ask()
    while app.chats.is_writing(chat) and not app.chats.store.messages.shown(chat, last=1)[0].content:
        time.sleep(0.02)
    first = time.perf_counter()
    app.chats.wait(chat)
    return first - started, time.perf_counter() - started
