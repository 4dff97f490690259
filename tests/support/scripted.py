"""A model that says what a test tells it to, and remembers what it was asked."""

import re
import threading
import time

from modules.contracts.errors import NoModel
from modules.contracts.generation import Done, Started, Token
from modules.contracts.models import ModelInfo


class ScriptedModel:
    """One token a word. A script holds texts or Tokens, errors to raise, and events to wait for."""

    def __init__(self, context_tokens=100_000):
        self.info = ModelInfo(context_tokens, "a script", has_template=True)
        self.script = ["Very", " well", "."]
        self.next_scripts = []  # each is for one request, before `script` is played again
        self.load_script = []
        self.requests, self.read_ahead, self.specs, self.adapters = [], [], [], []
        self.tokens_made = self.characters_tokenized = 0
        self.closed = False
        self._ids, self._words = {}, []
        self._lock = threading.Lock()

    def launch(self, on_death):
        self.closed, self.die = False, on_death
        return self

    def check(self, spec, cancel):
        return 0

    def refuse(self, fingerprints):
        pass

    def load(self, spec, report, cancel):
        self.closed = False  # it stands for the worker that has just been ended, too
        self.specs.append(spec)
        for progress in self._play(self.load_script, cancel):
            report(progress)

    def close(self):
        self.closed = True

    def render(self, messages):
        return self.encode("".join(f"<{m.role}> {m.content} <end>\n" for m in messages) + "<assistant>")

    def encode(self, text, literal=False):
        self.characters_tokenized += len(text)
        with self._lock:
            words = re.findall(r"\s*\S+|\s+", text)
            for word in words:
                if word not in self._ids:
                    self._ids[word] = len(self._words)
                    self._words.append(word)
            return [self._ids[word] for word in words]

    def count(self, texts):
        return [len(self.encode(text)) for text in texts]

    def decode(self, ids):
        return "".join(self._words[token] for token in ids)

    def set_adapters(self, adapters):
        self.adapters = adapters

    def prefill(self, ids, cancel, only_if_room=False):
        self.read_ahead.append(ids)
        return True

    def generate(self, request, cancel):
        self.requests.append(request)
        yield Started(cached_tokens=0)
        for made, text in enumerate(self._play(self.next_scripts.pop(0) if self.next_scripts else self.script, cancel)):
            if made == request.max_new_tokens:
                yield Done("length")
                return
            self.tokens_made += 1
            yield text if isinstance(text, Token) else Token(text)
        yield Done("cancelled" if cancel.is_set() else "stop")

    @property
    def last_prompt(self):
        return self.decode(self.requests[-1].ids)

    def _play(self, script, cancel):
        for step in list(script):
            while isinstance(step, threading.Event) and not (step.wait(0.005) or cancel.is_set() or self.closed):
                pass
            if self.closed:
                raise NoModel("The model was unloaded.")
            if cancel.is_set():
                return
            if isinstance(step, Exception):
                raise step
            if not isinstance(step, threading.Event):
                yield step


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


def say(app, chat_id, text):
    chat_id = app.chats.send(chat_id, text)
    app.chats.wait(chat_id)
    return chat_id


def messages_of(app, chat_id):
    return app.chats.store.messages.shown(chat_id)


def texts_of(app, chat_id):
    return [message.content for message in messages_of(app, chat_id)]


def settle(app):
    """Wait for the load under way, and return how it went."""
    wait_until(lambda: not app.models.status.loading, seconds=180)
    return app.models.status
