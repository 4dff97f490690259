"""Long-term memory: how many planted facts reach the prompt and are answered, and what recall costs."""

import argparse
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fastapi.testclient import TestClient

from modules.app import open_services
from modules.config.flags import Flags
from modules.conversation.records import NewChat, NewMessage
from modules.runtime.process import WorkerProcess
from modules.web.server import web_app
from modules.web.services import Services

from .common import add_folder_option, print_row
from .recall_facts import planted_chat

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
MODES = {"Off": None, "Keywords alone": "", "Keywords and meaning": EMBEDDER}


@contextmanager
def chatting(
    folder: Path, model: str, embedder: str | None, turns: list[tuple[str, str]]
) -> Iterator[tuple[Services, str]]:
    """Once everything that has left the window is embedded."""
    extensions = [] if embedder is None else ["long_term_memory"]
    settings = (
        f"extensions: {extensions}\nlong_term_memory-model: '{embedder or ''}'\ntemperature: 0\nmax_new_tokens: 20\n"
    )
    (file := folder / "recall.yaml").write_text(settings + "read_ahead: false")
    flags = Flags(model=model, precision="4-bit", max_prompt_tokens=1024, user_data_dir=folder, settings=file)
    with open_services(flags, WorkerProcess) as app:
        messages = [
            one for said, reply in turns for one in (NewMessage("user", [said]), NewMessage("assistant", [reply]))
        ]
        chat, client = app.chats.store.create(NewChat("Recall", messages)), TestClient(web_app(app, with_page=False))
        app.models.require()
        app.chats.prefill(chat, "")
        while extensions and client.get("http://localhost/extensions/long_term_memory/status").json()["waiting"]:
            time.sleep(0.5)
        yield app, chat
        app.chats.delete(chat)


def ask(app: Services, chat: str, question: str) -> tuple[str, str, float]:
    """The prompt, the reply, and the seconds until the model was asked. The chat is left as it was."""
    started = time.perf_counter()
    app.chats.send(chat, question)
    seconds = time.perf_counter() - started
    app.chats.wait(chat)
    model = app.models.require()
    prompt = model.process.decode(app.chats.prompt_for(app.chats.chat(chat), model).ids)
    asked, reply = app.chats.store.messages.shown(chat, last=2)
    for message in (asked, reply):
        app.chats.set_deleted(message.id, True)
    return prompt, reply.content, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--parts", nargs="+", default=["facts", "time"], choices=["facts", "time"])
    parser.add_argument("--seed", type=int, default=1)
    add_folder_option(parser)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)

    turns, questions = planted_chat(1000, options.seed)
    for mode, embedder in MODES.items() if "facts" in options.parts else ():
        model = SMALL if embedder == "" else options.model  # there only the prompts count, and they are the same
        with chatting(options.folder, model, embedder, turns) as (app, chat):
            results = [(question, *ask(app, chat, question.text)) for question in questions]
        reached = sum(question.fact in prompt for question, prompt, _, _ in results)
        right = sum(question.answer.lower() in reply.lower() for question, _, reply, _ in results)
        print_row(mode, f"{reached} of {len(questions)} facts in the prompt", f"{right} answered by {model}")

    # Numbered, because a message that repeats another is indexed only once.
    turns = [
        (f"Day {day}. {said}", f"{reply} ({day})")
        for day, (said, reply) in enumerate(planted_chat(5000, options.seed)[0])
    ]
    for mode in ("Off", "Keywords and meaning") if "time" in options.parts else ():
        with chatting(options.folder, SMALL, MODES[mode], turns) as (app, chat):
            seconds = [ask(app, chat, question.text)[2] for question in questions[:15]]
        print_row(mode, f"{1000 * statistics.median(seconds):.0f} ms to send at 10,000 messages")


if __name__ == "__main__":
    main()
