"""What Longtalk offers to an extension."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from markupsafe import Markup

from ..catalog.library import Library
from ..config.paths import inside
from ..config.schema import Settings
from ..config.storage import PRIVATE_FOLDER
from ..config.store import SettingsStore, validated
from ..contracts.messages import Message
from ..conversation.characters import Character, Characters
from ..conversation.characters.macros import fill
from ..conversation.generation.generation import Generation, answer_of
from ..conversation.generation.replies import truncated_prompt
from ..conversation.hooks import ContextSource, HookContext, Moment, ReplyHooks, Said
from ..conversation.prompt.factory import builder_for
from ..conversation.prompt.in_memory_history import InMemoryHistory, split_system_text
from ..conversation.prompt.limits import reserve_tokens_for
from ..conversation.prompt.participants import Participants
from ..conversation.records import Chat, StoredMessage
from ..conversation.storage.chats import ChatStore
from ..conversation.storage.erasure import Erased
from ..runtime.chat_format import Speakers
from ..runtime.models import Models


@dataclass(frozen=True)
class Route:
    path: str
    handler: Callable[..., Any]
    methods: Sequence[str]


class Host:
    """Each extension has its own, which its hooks are given if they take an argument. Safe from any thread."""

    def __init__(
        self,
        name: str,
        library: Library,
        settings: SettingsStore,
        models: Models,
        characters: Characters,
        chats: ChatStore,
        warn: Callable[[str], object],
    ) -> None:
        self.name = name
        self.address = f"/extensions/{quote(name)}"  # where its routes are
        self.routes: list[Route] = []
        self.sources: list[ContextSource] = []
        self.erasers: list[Callable[[Erased], object]] = []
        self.warn = warn  # says on the page that something is amiss, and leaves the extension on
        self._library, self._settings, self._models = library, settings, models
        self._characters, self._chats, self._closing = characters, chats, ExitStack()

    def characters(self) -> list[Character]:
        """As the files are now, in the order of their names. One that has not changed is the same object."""
        return self._characters.all()

    def picture_url(self, character: Character, size: int) -> str | None:
        """Of a cached thumbnail that is about `size` pixels across. The address changes when the picture does."""
        return character.picture_url(size)

    def as_read(self, text: str, character: Character) -> str:
        """`text` from a character's card, with its placeholders filled for someone who is browsing."""
        return fill(text, char=character.called, user="you")

    def chats(self, character: Character | None = None) -> list[Chat]:
        """All of them, or those with one character; the most recently used first."""
        return self._chats.chats(character_id=character.id if character else None)

    def messages(self, chat: Chat) -> list[StoredMessage]:
        """The versions that the chat shows, oldest first."""
        return self._chats.messages.shown(chat.id)

    def words_of(self, chat: Chat) -> list[Said]:
        """The role and text of each of its messages but the pinned, which is quick even for a very long chat."""
        return self._chats.messages.said(chat.id)

    def count_tokens(self, text: str) -> int:
        return self._models.require().process.count([text])[0]

    def generate(self, prompt: str | Sequence[Message], **settings: Any) -> str:
        """The model's reply to a chat, or its continuation of a text. It waits its turn, and no hooks are called.

        `settings` are those of settings.yaml, such as `max_new_tokens`. A prompt over the limit loses its beginning.
        """
        model, saved = self._models.require(), self._settings.current
        own = saved.model_copy(update={"stop_strings": [], "chat_mode": "template"} | validated(Settings, settings))
        own = own.model_copy(update={"max_prompt_tokens": min(own.max_prompt_tokens, saved.max_prompt_tokens)})
        hooks = ReplyHooks(HookContext(own))
        if isinstance(prompt, str):
            fitted = truncated_prompt(model, hooks, model.process.encode(prompt))
        else:
            instructions, rest = split_system_text(prompt)
            messages, participants = InMemoryHistory(rest), Participants(Speakers())
            builder = builder_for(model, own, messages, participants, self._characters, instructions=instructions)
            fitted = builder.reply()
        generation = Generation(
            model,
            hooks,
            fitted,
            is_continuation=isinstance(prompt, str),
            reserve_tokens=reserve_tokens_for(model, saved),
        )
        return answer_of(generation.run(threading.Event()))

    def add_context(
        self,
        find: Callable[[Moment], Sequence[str]],
        *,
        heading: str,
        share: float = 0.2,
        prepare: Callable[[Moment], object] = lambda moment: None,
    ) -> None:
        """Put the passages that `find` gives, best first, beside each new message, in `share` of the budget.

        `prepare` is told of a message that is still being typed. A later call with this heading replaces this one.
        """
        if not 0 < share <= 0.5:
            raise ValueError(f"share is {share}, and must be above 0 and at most 0.5")
        others = [source for source in self.sources if source.heading != heading]
        self.sources = [*others, ContextSource(heading, share, find, prepare)]

    def add_loader(self, suffix: str, file: Path, function: str = "load") -> None:
        """Files in the model folders that end in `suffix` become models, which `function` loads in the worker."""
        self._library.added_loaders[suffix] = f"{file.resolve()}:{function}"
        self.on_close(lambda: self._library.added_loaders.pop(suffix, None))

    def on_close(self, tidy: Callable[[], object]) -> None:
        """Call `tidy` when the extension is turned off, or Longtalk stops."""
        self._closing.callback(tidy)

    def close(self) -> None:
        self._closing.close()

    def opens_chat(self, character: Character, *, fresh: bool = False) -> Markup:
        """The attributes of a button that opens the latest chat with `character`, or a new one."""
        attributes = Markup('data-action="character" data-character="{}"').format(character.id)
        return attributes + Markup(" data-fresh") if fresh else attributes

    def add_route(self, path: str, handler: Callable[..., Any], methods: Sequence[str] = ("GET",)) -> None:
        """Serve a FastAPI handler at `address` + `path`. Call it from `setup` or `ui`."""
        self.routes.append(Route(f"/{path.lstrip('/')}", handler, methods))

    def data_folder(self) -> Path:
        """A folder of its own among the user's files, which outlasts an update of the extension."""
        return self._own_folder(self._library.paths.extension_data)

    def derived_folder(self) -> Path:
        """A folder for what it works out from messages. An erasure that `on_erase` does not handle empties it."""
        return self._own_folder(self._library.paths.derived)

    def on_erase(self, forget: Callable[[Erased], object]) -> None:
        """Call `forget` when messages or chats have been erased, to erase whatever it has made of them."""
        self.erasers.append(forget)

    def _own_folder(self, parent: Path) -> Path:
        parent.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
        (folder := inside(parent, self.name)).mkdir(PRIVATE_FOLDER, exist_ok=True)
        return folder
