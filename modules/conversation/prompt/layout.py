"""Shares the budget among the parts of a chat's prompt. What changes from turn to turn goes last, to spare the cache.

The order: instructions, character, persona, constant lore and examples; pinned messages that are older than the cut;
the chat; what extensions recall, triggered lore and the author's note; the newest message; post-history instructions.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from ...contracts.messages import Message
from ...contracts.tokens import shared_length
from .participants import PromptSections
from .window import Count, Encode, History, Limits, find_cut, prompt_tokens

# (the cut, the tokens that are free for it) -> lines
Recall = Callable[[int, int], list[str]]


@dataclass(frozen=True)
class Lore:
    text: str
    is_constant: bool = False


@dataclass(frozen=True)
class PromptInputs:
    """Everything that goes into the prompt if there is room."""

    sections: PromptSections
    history: History
    # By index in `history`; those from before it have negative ones.
    pinned: Mapping[int, Message] = field(default_factory=dict)
    lore: Sequence[Lore] = ()  # the most important first
    lorebook_tokens: int = 0  # how much lore a turn could call for
    recalled: Sequence[str] = ()

    def messages(self, cut: int) -> list[Message]:
        sections, history, newest = self.sections, self.history.messages, self.history.newest
        constant = [lore.text for lore in self.lore if lore.is_constant]
        triggered = [lore.text for lore in self.lore if not lore.is_constant]
        return [
            *_system(sections.instructions, sections.character, sections.persona, *constant, *sections.examples),
            *(message for index, message in self.pinned.items() if index < cut),
            *history[cut:newest],
            *_system("\n".join(self.recalled), *triggered, sections.note),
            *history[newest:],
            *_system(sections.closing),
        ]

    def sizes(self, count: Count) -> dict[str, int]:
        """The tokens of each part that is there, but for the chat and the template."""
        parts = {
            "instructions": [self.sections.instructions, self.sections.closing],
            "character": [self.sections.character],
            "persona": [self.sections.persona],
            "examples": self.sections.examples,
            "lore": [lore.text for lore in self.lore],
            "recalled": self.recalled,
            "note": [self.sections.note],
            "pinned": [message.content for message in self.pinned.values()],
        }
        return {name: sum(count([*filter(None, texts)])) for name, texts in parts.items() if any(texts)}

    def with_examples(self, examples: Sequence[str]) -> PromptInputs:
        return replace(self, sections=replace(self.sections, examples=examples))

    @property
    def stable(self) -> PromptInputs:
        """Without what moves on with each turn."""
        sections = replace(self.sections, note="", closing="")
        constant = [lore for lore in self.lore if lore.is_constant]
        return replace(self, sections=sections, lore=constant, recalled=())

    @property
    def essential(self) -> PromptInputs:
        return replace(self.with_examples(()), lore=())


@dataclass(frozen=True)
class Layout:
    ids: list[int]
    cut: int
    sizes: dict[str, int]  # they add up to the whole
    recalled: Sequence[str]
    stable_tokens: int | None  # before what changes from turn to turn, if anything does


@dataclass(frozen=True)
class Budget:
    limits: Limits
    step_share: float
    lore_share: float
    recall_share: float = 0

    @property
    def tokens(self) -> int:
        return self.limits.budget_tokens

    @property
    def step_tokens(self) -> int:
        return int(self.tokens * self.step_share)

    @property
    def lore_tokens(self) -> int:
        return int(self.tokens * self.lore_share)


PART_NAMES = {
    "instructions": "the system prompt",
    "character": "the character",
    "persona": "your persona",
    "note": "the author's note",
    "pinned": "the pinned messages",
}


def lay_out(wanted: PromptInputs, budget: Budget, encode: Encode, count: Count, recall: Recall | None = None) -> Layout:
    """A prompt of at most the budget. Examples go first, then old turns, and lore yields only to what must stay.

    `encode` is asked for the same messages repeatedly, so it should remember its answers.
    """
    history = wanted.history

    def tokens(inputs: PromptInputs, cut: int) -> int:
        return prompt_tokens(inputs.messages(cut), encode, count, budget.tokens)

    if (needed := tokens(wanted.essential, history.newest)) > budget.tokens:
        sizes = wanted.essential.sizes(count)
        parts = [f"{PART_NAMES[name]} ({size:,})" for name, size in sizes.items()]
        raise budget.limits.refusal([*parts, "the newest message"], needed)

    # Room is kept free for what comes and goes, or the cut would move to and fro with it.
    recall_tokens = min(int(budget.tokens * budget.recall_share), (budget.tokens - needed) // 2)
    room = budget.tokens - recall_tokens
    lore = as_many_as_fit(
        wanted.lore, count([entry.text for entry in wanted.lore]), min(budget.lore_tokens, room - needed)
    )
    inputs = replace(wanted.essential, lore=lore)
    while tokens(inputs, history.newest) > room:  # what joins the entries takes tokens too
        inputs = replace(inputs, lore=inputs.lore[:-1])

    cut = find_cut(history, partial(tokens, inputs), room, budget.step_tokens)
    unused = min(wanted.lorebook_tokens, budget.lore_tokens) - sum(count([lore.text for lore in inputs.lore]))
    if cut and unused > 0:
        cut = find_cut(history, partial(tokens, inputs), room - min(unused, (room - needed) // 2), budget.step_tokens)

    examples = () if cut else wanted.sections.examples
    while examples and tokens(inputs.with_examples(examples), cut) > room:
        examples = examples[: len(examples) // 2]  # each loss costs the cache, so there are few
    inputs = replace(inputs.with_examples(examples), recalled=recall(cut, recall_tokens) if recall else ())
    while inputs.recalled and tokens(inputs, cut) > budget.tokens:
        inputs = replace(inputs, recalled=inputs.recalled[:-1])

    ids, sizes = encode(inputs.messages(cut)), inputs.sizes(count)
    stable = inputs.stable.messages(cut)
    stable_tokens = None if stable == inputs.messages(cut) else shared_length(ids, encode(stable))
    return Layout(ids, cut, sizes | {"chat": len(ids) - sum(sizes.values())}, inputs.recalled, stable_tokens)


def as_many_as_fit[T](items: Sequence[T], sizes: Sequence[int], room_tokens: int) -> list[T]:
    """Earlier ones come first."""
    chosen = []
    for item, size in zip(items, sizes, strict=True):
        if size <= room_tokens:
            chosen.append(item)
            room_tokens -= size
    return chosen


def _system(*texts: str) -> list[Message]:
    return [Message("system", text)] if (text := "\n\n".join(filter(None, texts))) else []
