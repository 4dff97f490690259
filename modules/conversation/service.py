"""Everything that can be done in a chat. Commands name messages by id, so a stale tab cannot hit the wrong one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from ..config.store import SettingsStore
from ..contracts.errors import BadInput, Cancelled
from ..contracts.generation import Cancel
from ..contracts.messages import Part
from ..contracts.signal import Signal
from ..runtime.models import LoadedModel, Models
from ..runtime.reply import Delta
from .characters import Characters
from .generation.generation import Generation
from .generation.replies import plan_reply, prefill_next_prompt
from .generation.tasks import GenerationTasks, SaveCallbacks
from .generation.versions_ahead import VersionsAhead
from .hooks import HookContext, Hooks, ReplyHooks
from .prompt.beginning import typed_beginning
from .prompt.builder import Prompt, PromptBuilder
from .prompt.factory import builder_for
from .prompt.participants import Participants
from .records import Attachment, Chat, NewChat, StoredMessage, check_length, with_attachments
from .role_play import RolePlayChats
from .storage.chats import ChatStore
from .storage.saved_caches import SavedCaches
from .storage.titles import branch_title


class Chats:
    def __init__(
        self,
        store: ChatStore,
        characters: Characters,
        models: Models,
        settings: SettingsStore,
        hooks: Hooks,
        saved_caches: SavedCaches,
        changed: Signal,
    ) -> None:
        self.store, self._messages = store, store.messages
        self._characters, self._models, self._settings = characters, models, settings
        self._hooks, self._tasks = hooks, GenerationTasks(changed)
        self.role_play = RolePlayChats(store, characters, settings, hooks, self._tasks)
        self.versions_ahead, self._saved_caches = VersionsAhead(models, settings, hooks), saved_caches
        store.on_erase.append(lambda _: self.versions_ahead.drop())
        # The position in each chat at which several versions are being written.
        self._side_by_side: dict[str, int] = {}
        # What extensions made of a prompt cannot be worked out again, so the newest is kept, with its reply's id.
        self._last_sent: tuple[int, Prompt] | None = None

    def chat(self, chat_id: str) -> Chat:
        return self.store.require(chat_id)

    def message(self, message_id: int) -> StoredMessage:
        if not (message := self._messages.find(message_id)):
            raise BadInput("That message has been deleted for good.")
        return message

    def send(
        self,
        chat_id: str | None,
        text: str,
        *,
        attachments: Sequence[Attachment] = (),
        beginning: str = "",
        is_still_wanted: Callable[[], bool] = lambda: True,
    ) -> str:
        """Save `text` and start the reply from `beginning`; return the chat's id, which is new if there was no chat.

        It waits for the model and for the reply before it, and then asks whether the message `is_still_wanted`.
        Nothing is saved if this raises, so the caller still has the only copy of the text.
        """
        if not check_length(with_attachments(text, attachments)).strip():
            raise BadInput("Type a message first.")
        self.wait(chat_id)
        with self._model_for(chat_id) as model:
            self.wait(chat_id)
            if not is_still_wanted():
                raise Cancelled
            chat = self.store.chat(chat_id)
            builder = self._builder(chat, model)
            plan = plan_reply(builder, self._hooks, typed=text, attachments=attachments, beginning=_begun(beginning))
            assert plan.question
            chat_id = chat.id if chat else self.store.create(NewChat(""))
            with self._tasks.lock(chat_id):  # a new chat's, which other tabs can now see
                self.wait(chat_id)
                self._start(chat_id, {self._messages.add_turn(chat_id, plan.question, plan.reply): plan.generation})
        return chat_id

    def regenerate(self, chat_id: str, reply_id: int | None = None, beginning: str = "", count: int = 1) -> None:
        """Write more versions of a reply: the newest, unless one is named. If the user spoke last, answer that."""
        with self._model_for(chat_id) as model:
            self._tasks.end(chat_id)
            chat = self.chat(chat_id)
            old = self.message(reply_id) if reply_id else next(iter(self._messages.shown(chat_id, last=1)), None)
            position = old.position if old and old.role == "assistant" else None
            builder = self._builder(chat, model)
            written_ahead = None if position is None else self.versions_ahead.take(chat_id)
            plans = [
                plan_reply(builder, self._hooks, position=position, beginning=_begun(beginning)) for _ in range(count)
            ]
            generations: dict[int, Generation] = {}
            try:
                for index, plan in enumerate(plans):
                    first = self.message(min(generations)) if generations else None
                    new_id = self._messages.start_reply(chat_id, first.position if first else position, plan.reply)
                    generations[new_id] = plan.generation.as_version(index, None if index else written_ahead)
                    if first:
                        self._messages.choose(self.message(new_id), first.version)
            finally:  # what is in the store must be ended too
                if generations:
                    self._start(chat_id, generations)

    def continue_reply(self, chat_id: str) -> None:
        """Add to the newest reply."""
        with self._model_for(chat_id) as model:
            if chat_id in self._tasks:
                return None
            chat, newest = self.chat(chat_id), self._messages.shown(chat_id, last=1)
            if not newest or newest[0].role != "assistant" or not newest[0].parts:
                return self.regenerate(chat_id)
            (reply,) = newest
            plan = plan_reply(
                self._builder(chat, model), self._hooks, position=reply.position, beginning=reply.model_parts
            )
            self._messages.reopen_reply(reply)
            return self._start(chat_id, {reply.id: plan.generation}, is_new=False)

    def impersonate(self, chat_id: str | None, typed: str, cancel: Cancel) -> Iterator[str]:
        """The user's next message, piece by piece, going on from `typed`. Nothing is saved."""
        self.wait(chat_id)
        builder = self._builder(self.store.chat(chat_id), self._models.require()).without_recall()
        prompt = builder.impersonation(check_length(typed))
        hooks, is_mid_word = ReplyHooks(HookContext(builder.settings)), bool(typed) and not typed[-1].isspace()
        generation = Generation(builder.model, hooks, prompt, is_continuation=is_mid_word)
        yield from (event.text for event in generation.run(cancel) if isinstance(event, Delta) and event.text)

    def prefill(self, chat_id: str | None, typed: str, attachments: Sequence[Attachment] = ()) -> None:
        """Prefill the next prompt, since the user is typing a message."""
        model, chat = self._models.status.model, self.store.chat(chat_id)
        if model and not (chat and self.is_writing(chat.id)):
            prefill_next_prompt(self._builder(chat, model), self._hooks, check_length(typed), attachments)

    def edit(self, message_id: int, text: str) -> None:
        with self._when_idle(message_id) as message:
            if not check_length(text).strip() and not message.attachments:
                raise BadInput("A message cannot be empty; delete it instead.")
            if text != message.content:
                hooks = self._hooks_for_edit(message.chat_id)
                self._messages.edit(message, *hooks.modify_input(text) if message.role == "user" else [text])

    def choose_version(self, message_id: int, version: int) -> None:
        with self._when_idle(message_id, only_to_look=True) as message:
            self._messages.choose(message, version)

    def set_deleted(self, message_id: int, deleted: bool) -> None:
        with self._when_idle(message_id) as message:
            self._last_sent = None
            self._messages.set_deleted(message, deleted)

    def erase_removed(self, message_id: int) -> None:
        """Undo is no longer on offer for this message."""
        if message := self._messages.find(message_id):
            self._messages.erase_removed(message)

    def set_pinned(self, message_id: int, pinned: bool) -> None:
        self._messages.set_pinned(self.message(message_id), pinned)

    def branch(self, message_id: int) -> str:
        """A new chat that is a copy of this one up to the message."""
        message = self.message(message_id)
        chat = self.chat(message.chat_id)
        copies = self._messages.with_versions(chat.id, end=message.position + 1)
        copy = NewChat(branch_title(chat.title), copies, chat.character_id, chat.character_name, chat.note)
        return self.store.create(replace(copy, character_nickname=chat.character_nickname))

    def delete(self, chat_id: str) -> None:
        with self._tasks.lock(chat_id):
            self.stop(chat_id)
            self._last_sent = None
            self.store.delete(chat_id)

    def stop(self, chat_id: str) -> None:
        self._tasks.stop(chat_id)

    def wait(self, chat_id: str | None) -> None:
        """Return once no reply is being written in this chat."""
        self._tasks.wait(chat_id)

    def is_writing(self, chat_id: str) -> bool:
        return chat_id in self._tasks

    def close(self) -> None:
        self._tasks.close()
        self.versions_ahead.drop()

    def participants_of(self, chat: Chat | None) -> Participants:
        return Participants.of(chat, self._characters, self._settings.current)

    def prompt_for(self, chat: Chat, model: LoadedModel, beginning: str = "") -> Prompt:
        """What the model is given to write the newest reply from `beginning`, under the present settings."""
        latest = self._messages.shown(chat.id, last=2)
        if self._last_sent and latest and self._last_sent[0] == latest[-1].id:
            return self._last_sent[1]
        is_answered = len(latest) == 2 and latest[-1].role == "assistant"
        position = latest[-1].position if is_answered else None
        return self._builder(chat, model).without_recall().reply(position=position, beginning=_begun(beginning))

    def _builder(self, chat: Chat | None, model: LoadedModel) -> PromptBuilder:
        settings, participants, sources = self._settings.current, self.participants_of(chat), self._hooks.sources
        return builder_for(model, settings, self._messages, participants, self._characters, chat=chat, sources=sources)

    def _hooks_for_edit(self, chat_id: str) -> ReplyHooks:
        names = self.participants_of(self.store.chat(chat_id)).names
        return self._hooks.outside_a_reply(HookContext(self._settings.current, True, names, chat_id=chat_id))

    def _start(self, chat_id: str, generations: Mapping[int, Generation], is_new: bool = True) -> None:
        """Each by its reply's id."""
        messages, (first_id, first) = self._messages, next(iter(generations.items()))
        self._last_sent = (first_id, first.prompt) if self._hooks.shape_prompts or first.prompt.recalled else None
        self._side_by_side.pop(chat_id, None)
        if len(generations) > 1:
            self._side_by_side[chat_id] = self.message(first_id).position
        self.versions_ahead.drop()
        most_bytes = int(self._settings.current.saved_cache_gb * 1e9)
        saved_cache = self._saved_caches.for_reply(chat_id, messages.newest_id(), most_bytes)
        replies = [
            (
                replace(generation, saved_cache=saved_cache),
                SaveCallbacks(
                    partial(messages.extend_reply, reply_id),
                    partial(messages.rewrite_reply, reply_id),
                    partial(messages.finish_reply, chat_id, reply_id),
                ),
            )
            for reply_id, generation in generations.items()
        ]
        write_ahead = partial(self.versions_ahead.write_after, chat_id, first)
        self._tasks.start(
            chat_id, *replies, then=write_ahead if is_new else None, within=self._models.queue.model_held()
        )

    @contextmanager
    def _model_for(self, chat_id: str | None) -> Iterator[LoadedModel]:
        """With the chat's lock. The API cannot change the model under the prompt that is made for it."""
        with self._models.queue.model_held():
            model = self._models.require()
            with self._tasks.lock(chat_id):
                yield model

    @contextmanager
    def _when_idle(self, message_id: int, only_to_look: bool = False) -> Iterator[StoredMessage]:
        """The message, once no version of it is being written. Those that are side by side may be looked through."""
        message = self.message(message_id)
        with self._tasks.lock(message.chat_id):
            shown = self._messages.shown(message.chat_id, start=message.position, end=message.position + 1)
            has_several = self._side_by_side.get(message.chat_id) == message.position
            is_unfinished = bool(shown) and shown[0].ending is None
            must_end = (not only_to_look) if has_several else is_unfinished
            if must_end:
                self._tasks.end(message.chat_id)
            if not only_to_look:
                self.versions_ahead.drop()
            yield self.message(message_id)


def _begun(beginning: str) -> tuple[Part, ...]:
    """A space at its end would be a token of its own, which the model has seldom seen."""
    return typed_beginning(check_length(beginning).rstrip(" "))
