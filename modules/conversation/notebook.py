"""Free text that the model continues, under the same limit as a chat."""

from dataclasses import replace
from functools import cache, partial

from ..config.schema import Settings
from ..config.store import SettingsStore
from ..contracts.errors import BadInput
from ..contracts.messages import text_of
from ..contracts.signal import Signal
from ..runtime.models import LoadedModel, Models
from .generation.replies import plan_text
from .generation.tasks import GenerationTasks, SaveCallbacks
from .hooks import HookContext, Hooks
from .prompt.builder import Prompt
from .prompt.limits import limits_for
from .prompt.window import fit_tail
from .records import check_length
from .storage.pages import Page, PageStore

MAX_PAGE_CHARACTERS = 4_000_000


def page_prompt(model: LoadedModel, settings: Settings, memory: str, text: str) -> Prompt:
    """The memory, then as much of the end of the text as fits."""
    limits, prefix = limits_for(model, settings), f"{memory.rstrip()}\n\n" if memory.strip() else ""

    @cache
    def prompt_with(tail: str) -> list[int]:
        return model.process.encode(prefix + tail)

    lead_tokens = len(prompt_with(""))
    step_tokens = int((limits.budget_tokens - lead_tokens) * settings.history_step)
    tail = fit_tail(text, prompt_with, limits.budget_tokens, step_tokens)
    if lead_tokens > limits.budget_tokens or (text and not tail):
        raise limits.refusal(["the memory", "the last word"], len(prompt_with(text[-1:])))
    ids = prompt_with(tail)
    sizes = {"memory": lead_tokens, "text": len(ids) - lead_tokens} if prefix else {"text": len(ids)}
    return Prompt(ids, sizes=sizes)


class Notebook:
    def __init__(
        self, store: PageStore, models: Models, settings: SettingsStore, hooks: Hooks, changed: Signal
    ) -> None:
        self.store = store
        self._models, self._settings = models, settings
        self._hooks, self._tasks = hooks, GenerationTasks(changed)

    def save(self, page: Page) -> Page:
        """What was typed over an older state of the page becomes a new page, so neither is lost."""
        check_length(page.memory)
        check_length(page.text, "A page", MAX_PAGE_CHARACTERS)
        with self._tasks.lock(page.id or None):
            saved = self.store.save(replace(page, id="") if page.id in self._tasks else page)
        if (model := self._models.status.model) and not self._hooks.shape_prompts:
            settings = self._settings.current
            model.read_ahead.expect(lambda more: page_prompt(model, settings, page.memory, f"{page.text} {more}").ids)
        return saved

    def write(self, page_id: str, *, again: bool = False) -> None:
        """Add a passage, or with `again` write the last one anew."""
        model, settings = self._models.require(), self._settings.current
        with self._tasks.lock(page_id):
            self._tasks.end(page_id)
            page, passage = self.store.page(page_id), self.store.passage(page_id)
            if not (page and passage and (page.text or page.memory).strip()):
                raise BadInput("Write a few words first, for the model to go on from.")
            page = page if again else replace(page, text=page.text + passage.text)
            hooks = self._hooks.begin(HookContext(settings, system_text=page.memory))
            prompt_for = partial(page_prompt, model, hooks.context.settings, hooks.context.system_text)
            generation = plan_text(model, hooks, page.text, prompt_for)
            self.store.save(page)
            save = SaveCallbacks(
                lambda pieces: self.store.extend_passage(page_id, text_of(pieces)),
                lambda parts, _: self.store.rewrite_passage(page_id, text_of(parts)),
                lambda _, problem, stats: self.store.finish_passage(page_id, problem),
            )
            self._tasks.start(page_id, (generation, save))

    def take_back(self, page_id: str) -> None:
        """Remove the last passage."""
        with self._tasks.lock(page_id):
            self._tasks.end(page_id)
            if page := self.store.page(page_id):
                self.store.save(page)

    def delete(self, page_id: str) -> None:
        self._tasks.end(page_id)
        self.store.delete(page_id)

    def stop(self, page_id: str) -> None:
        self._tasks.stop(page_id)

    def is_writing(self, page_id: str) -> bool:
        return page_id in self._tasks

    def close(self) -> None:
        self._tasks.close()
