"""The kinds of work in the speed table. Each gives a server the same tokens, and returns its figures by row."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from transformers import AutoTokenizer

from modules.contracts.gguf.header import read_header
from modules.contracts.messages import Message
from modules.loaders.checkpoints.engine_tokenizer import EngineTokenizer
from modules.loaders.checkpoints.gguf_tokenizer import GgufTokenizer
from modules.loaders.checkpoints.tokenizer import PretrainedTokenizer

from .common import prose
from .servers import Server

FIRST_TOKEN = "First token in a full chat (seconds)"
READ, WRITE_LONG = "Prefill of 2,000 tokens", "Decode at 2,000 tokens of context"
WRITE_EMPTY, REWRITE, WRITE_HALF = "Decode with an empty context", "Rewrite a given text", "Decode with 16-bit weights"
WRITE_DRAFTED = "One client; Longtalk with a draft model"
DURING_REPLY, DURING_PREFILL = (f"First token during a long {work} (seconds)" for work in ("reply", "prefill"))

WINDOW_TOKENS, LONG_PROMPT_TOKENS, NEW_TOKENS, STORY_TOKENS = 2048, 2000, 48, 128
TURNS, PAUSE_SECONDS = 8, 12
PASSAGE_TOKENS = 256
SUBJECTS = ("a lighthouse", "a fox", "a night train", "a clockmaker", "a flood", "an orchard", "a thief", "a comet")
# New text, so that speculative decoding gains no more than it does in a chat.
FREE_WRITING = {"max_tokens": NEW_TOKENS, "temperature": 0.7, "ignore_eos": True}

Figures = dict[str, list[float]]


class Work:
    def __init__(self, tokenizer: EngineTokenizer) -> None:
        self._tokenizer = tokenizer
        self._text = tokenizer.encode(prose())

    @classmethod
    def for_folder(cls, model: Path) -> Self:
        return cls(PretrainedTokenizer(AutoTokenizer.from_pretrained(model)))

    @classmethod
    def for_gguf(cls, file: Path) -> Self:
        return cls(GgufTokenizer(read_header(file, with_vocabulary=True)))

    def long_prompt(self, server: Server, run: int) -> Figures:
        question = self._asking(f"Leave all that. Tell me a story about {SUBJECTS[run % len(SUBJECTS)]}.")
        ids = self._text[run * 5000 :][: LONG_PROMPT_TOKENS - len(question)] + question
        reply = server.ask("completions", prompt=ids, seed=run, **FREE_WRITING)
        return {READ: [len(ids) / reply.first_token_seconds], WRITE_LONG: [reply.tokens_a_second]}

    def short_prompt(self, server: Server, run: int, row: str = WRITE_EMPTY) -> Figures:
        ids = self._asking(f"Tell me a story about {SUBJECTS[run % len(SUBJECTS)]}.")
        return {row: [server.ask("completions", prompt=ids, seed=run, **FREE_WRITING).tokens_a_second]}

    def rewrite(self, server: Server, run: int) -> Figures:
        passage = self._passage(30_000 + run * 5000, PASSAGE_TOKENS)
        order = f"Copy this text, and correct any spelling mistakes.\n\n{passage}"
        # A small model may otherwise talk about the text instead.
        ids = self._asking(order) + self._tokenizer.encode(passage)[:4]
        reply = server.ask("completions", prompt=ids, max_tokens=PASSAGE_TOKENS - 16, temperature=0)
        return {REWRITE: [reply.tokens_a_second]}

    def crowd(self, server: Server, run: int, clients: int) -> Figures:
        """New stories, all asked for at once."""

        def story(client: int) -> None:
            ids = self._asking(f"Tell me story {run + clients} about {SUBJECTS[client]}.")
            server.ask("completions", prompt=ids, seed=run, **FREE_WRITING | {"max_tokens": STORY_TOKENS})

        started = time.perf_counter()
        with ThreadPoolExecutor(clients) as threads:
            list(threads.map(story, range(clients)))
        return {f"{clients} clients, in all": [clients * STORY_TOKENS / (time.perf_counter() - started)]}

    def story(self, server: Server, run: int) -> Figures:
        ids = self._asking(f"Tell me a story about {SUBJECTS[run % len(SUBJECTS)]}.")
        reply = server.ask("completions", prompt=ids, seed=run, **FREE_WRITING | {"max_tokens": STORY_TOKENS})
        return {WRITE_DRAFTED: [reply.tokens_a_second]}

    def interruptions(self, server: Server, run: int) -> Figures:
        """A short question, two seconds into other work."""
        story, text = self._asking(f"Tell me a story about {SUBJECTS[-run]}."), self._text[20_000 + run * 5000 :]
        figures: Figures = {}
        for row, ids, tokens in ((DURING_REPLY, story, STORY_TOKENS), (DURING_PREFILL, text[:600], 2)):
            with ThreadPoolExecutor() as threads:
                threads.submit(server.ask, "completions", prompt=ids, **FREE_WRITING | {"max_tokens": tokens})
                time.sleep(2)
                question = self._asking(f"What is {len(figures) + 2} times {run + 7}?")
                figures[row] = [server.ask("completions", prompt=question, max_tokens=4).first_token_seconds]
        return figures

    def chat(self, server: Server, run: int) -> Figures:
        """A server that cannot fit the history is sent the newest turns that fit, as front ends do."""
        messages = [{"role": "system", "content": "You are a storyteller."}]
        for start in itertools.islice(itertools.count(60_000 + run * 5000, 70), 32):
            messages.append({"role": "user", "content": self._passage(start, 22)})
            messages.append({"role": "assistant", "content": self._passage(start + 22, NEW_TOKENS)})
        seconds = []
        turns = 2 if server.program.rereads_every_turn else TURNS
        for turn, subject in enumerate([SUBJECTS[-1], *SUBJECTS[:turns]]):  # the first fills the cache
            messages.append(
                {"role": "user", "content": f"Now tell me a story about {subject}, and make it a strange one."}
            )
            fitting: dict[str, Any] = {"max_prompt_tokens": WINDOW_TOKENS}
            if not server.program.fits_history:
                fitting = {}
                while len(self._rendered(messages)) > WINDOW_TOKENS:
                    del messages[1:3]
            reply = server.ask("chat/completions", messages=messages, seed=turn, **FREE_WRITING, **fitting)
            messages.append({"role": "assistant", "content": reply.text})
            seconds.append(reply.first_token_seconds)
            if server.program.fits_history and turn < TURNS:  # the others do nothing between requests
                time.sleep(PAUSE_SECONDS)
        return {FIRST_TOKEN: seconds[1:]}

    def _asking(self, question: str) -> list[int]:
        return self._rendered([{"role": "user", "content": question}])

    def _rendered(self, messages: list[dict[str, Any]]) -> list[int]:
        return self._tokenizer.render([Message(message["role"], message["content"]) for message in messages])

    def _passage(self, start: int, tokens: int) -> str:
        return str(self._tokenizer.decode(self._text[start : start + tokens])).strip()
