"""Continuous batching: chooses the sequences of each step.

A step has the next token of every sequence that is decoding, with its guesses, and one chunk of prefill. When pages run
out, the least urgent sequence is set aside, and later goes on from whatever of it is still cached.
"""

from collections.abc import Collection
from itertools import accumulate, takewhile
from typing import NamedTuple

import torch

from ..contracts.plan import MAX_SEQUENCES, SCORED_TOKENS
from ..kernels.batch import Span
from .cache.block_manager import Match
from .cache.blocks import BlockTable
from .cache.checkpoints import OPENING_TOKENS, checkpoints_for
from .cache.disk_cache import DiskCache
from .cache.prefix_cache import WORTH_KEEPING_TOKENS
from .model import Interrupted, ShouldStop
from .model_runner import ModelRunner
from .sequence import NotFinite, Sequence
from .speculative.drafter import Target
from .speculative.guesses import NO_GUESSES, Guesses

# Accepted guesses that could not be kept are computed again beside the next token. More than so many are a prefill.
MAX_BACKLOG_TOKENS = 4


class Work(NamedTuple):
    sequence: Sequence
    table: BlockTable
    tokens: list[int]
    guesses: Guesses = NO_GUESSES

    @property
    def scored(self) -> int:
        return len(self.tokens) if self.sequence.is_scoring else 1 + len(self.guesses.tokens)

    @property
    def rows(self) -> int:
        return len(self.tokens) + len(self.guesses.tokens)


class Scheduler:
    def __init__(self, runner: ModelRunner, end_ids: Collection[int], disk: DiskCache | None) -> None:
        self.sequences: list[Sequence] = []  # by priority, and then as they came
        self._runner, self._blocks = runner, runner.blocks
        self._end_ids, self._disk = end_ids, disk

    def add(self, sequence: Sequence) -> None:
        self.sequences.append(sequence)
        self.sequences.sort(key=lambda each: each.request.priority)

    def step(self, has_news: ShouldStop) -> None:
        """A long chunk of prefill is given up as soon as there is another request, or its own is cancelled."""
        for sequence in self.sequences:
            if sequence.cancel.is_set():
                sequence.finish("cancelled")
        self._remove_finished()
        try:
            if work := self._schedule(has_news):
                self._run(work, has_news)
        except Exception as error:  # some layers have taken these tokens, and some have not
            for sequence in [each for each in self.sequences if each.table] or self.sequences[:1]:
                sequence.finish(error)
            self.clear()
        self._remove_finished()

    def clear(self) -> None:
        """Forgets all that is cached."""
        for sequence in self.sequences:
            sequence.table = sequence.hidden = None
        self._blocks.clear()

    def _schedule(self, has_news: ShouldStop) -> list[Work]:
        active = [each for each in self.sequences if not each.is_background] or self.sequences
        for sequence in self.sequences[len(active) :]:
            self._set_aside(sequence)
        prefilling = self._next_to_prefill(active)
        work = []
        for sequence in active:
            if _is_decoding(sequence) and (table := self._reserve(sequence, len(sequence.ids))):
                work.append(Work(sequence, table, sequence.ids[len(table.ids) :]))
        if prefilling and prefilling.table:
            work += self._chunk_of(prefilling, prefilling.table, work)
        elif self._runner.can_check_guesses:
            for index in range(len(work)):
                work[index] = self._with_guesses(work[index], work, has_news)
        return [each for each in work if each.sequence.table]

    def _next_to_prefill(self, active: list[Sequence]) -> Sequence | None:
        """The most urgent, and of those the soonest done, so that a short request overtakes a long one."""
        waiting = {sequence: self._match(sequence) for sequence in active if not sequence.table}
        for first, match in list(waiting.items())[:1]:
            for other in reversed(active):
                if other.request.priority > first.request.priority and not self._has_room_for(first, match):
                    self._set_aside(other)
        admissible = takewhile(lambda each: self._has_room_for(each, waiting[each]), waiting)
        cached = {each: len(each.table.ids) for each in active if each.table and not _is_decoding(each)}
        cached |= {each: waiting[each].cached_tokens for each in admissible}
        chosen = min(cached, key=lambda each: (each.request.priority, len(each.ids) - cached[each]), default=None)
        if chosen and not chosen.table:
            self._open(chosen)
        return chosen if chosen and not (chosen.is_finished or _is_decoding(chosen)) else None

    def _match(self, sequence: Sequence) -> Match:
        return self._blocks.match(self._reusable(sequence))

    def _reusable(self, sequence: Sequence) -> list[int]:
        return sequence.reusable if self._runner.model.has_cache else []

    def _has_room_for(self, sequence: Sequence, match: Match) -> bool:
        runner, running = self._runner, len(self._blocks.running)
        return not running or (
            running < (MAX_SEQUENCES if runner.model.has_cache else 1)
            and runner.needs_long_rope(sequence.total_tokens) == runner.is_rope_long
            and self._blocks.has_room_for(match, _planned_tokens(sequence), runner.model.chunk_tokens)
        )

    def _open(self, sequence: Sequence) -> None:
        request = sequence.request
        if not sequence.is_read_ahead:  # which cannot know how long the request will be
            self._runner.choose_rope_for(sequence.total_tokens)
        if not sequence.is_started:
            if request.reserve_tokens:
                self._blocks.follow_limits(request.reserve_tokens)
            if self._disk and request.saved_cache:
                self._disk.restore(request.saved_cache, sequence.reusable)
        checkpoints = checkpoints_for(request, self._match(sequence), self._end_ids)
        table = self._blocks.open(
            self._reusable(sequence), _planned_tokens(sequence), sequence.is_background, checkpoints
        )
        sequence.table = table
        table.stable_tokens = max(WORTH_KEEPING_TOKENS, request.stable_tokens or len(request.ids) - OPENING_TOKENS)
        sequence.start(len(table.ids))
        if len(table.ids) == len(sequence.ids):
            sequence.finish("length")

    def _chunk_of(self, sequence: Sequence, table: BlockTable, decoding: list[Work]) -> list[Work]:
        runner, start, rows = self._runner, len(table.ids), sum(each.rows for each in decoding)
        size = min(runner.chunk_after(start), runner.model.chunk_tokens - rows)
        cannot_give_way = sequence.is_background and not runner.model.is_interruptible
        if decoding or sequence.was_interrupted or cannot_give_way or len(self._blocks.running) > 1:
            size = min(size, runner.costs.short_chunk_tokens(len(sequence.ids) - start))
        if sequence.is_scoring:
            size = min(size, SCORED_TOKENS - len(decoding))
        end = min(start + size, len(sequence.ids))
        if self._blocks.is_recurrent:
            end = min([end, *(checkpoint for checkpoint in table.checkpoints if checkpoint > start)])
        return [Work(sequence, table, sequence.ids[start:end])] if self._reserve(sequence, end) else []

    def _with_guesses(self, own: Work, work: list[Work], has_news: ShouldStop) -> Work:
        sequence, rows = own.sequence, sum(each.rows for each in work)
        is_alone = len(self._blocks.running) == 1
        if not sequence.speculator or (self._blocks.is_recurrent and not is_alone):
            return own
        left = sequence.total_tokens - len(sequence.ids) - 1
        alone = Target(sequence.ids, own.table, sequence.hidden, lambda: has_news() or sequence.cancel.is_set())
        guesses = sequence.speculator.propose(min(left, SCORED_TOKENS - rows), left, rows, alone if is_alone else None)
        fits = self._blocks.reserve(own.table, len(sequence.ids) + len(guesses.tokens))
        return own._replace(guesses=guesses) if fits else own

    def _reserve(self, sequence: Sequence, length: int) -> BlockTable | None:
        """None if it has been set aside."""
        while (table := sequence.table) and not self._blocks.reserve(table, length):
            if len(self._blocks.running) == 1:
                raise MemoryError
            self._set_aside(next(each for each in reversed(self.sequences) if each.table))
        return sequence.table

    def _run(self, work: list[Work], has_news: ShouldStop) -> None:
        first, is_long = work[0], work[0].rows > SCORED_TOKENS and len(self._blocks.running) == 1
        may_stop = is_long and self._runner.model.is_interruptible
        if may_stop or first.guesses.tokens:
            self._blocks.save_state(first.table)
        try:
            should_stop = (lambda: has_news() or first.sequence.cancel.is_set()) if may_stop else None
            logits = self._runner.step(list(map(self._span_of, work)), should_stop)
        except Interrupted:
            self._blocks.restore_state(first.table)
            first.sequence.was_interrupted = not first.sequence.is_background
            return
        is_spoilt, hidden = False, self._runner.model.hidden
        for each, end in zip(work, accumulate(each.scored for each in work), strict=True):
            try:
                picked_from = None if hidden is None else hidden[end - 1 - len(each.guesses.tokens) : end]
                self._take(each, logits[end - each.scored : end], picked_from)
            except Exception as error:
                each.sequence.finish(error)
                is_spoilt |= isinstance(error, NotFinite) or self._blocks.is_recurrent
        if is_spoilt:
            self.clear()

    def _span_of(self, work: Work) -> Span:
        tokens, guesses = work.tokens, work.guesses
        return self._runner.span(
            work.table, [*tokens, *guesses.tokens], work.scored, guesses.parents_after(len(tokens))
        )

    def _take(self, work: Work, logits: torch.Tensor, hidden: torch.Tensor | None) -> None:
        sequence, table, tokens, guesses = work
        start, accepted, is_prefill = len(table.ids), 0, not sequence.has_written
        if sequence.is_scoring:
            sequence.score(logits, start)
        if start + len(tokens) == len(sequence.ids):
            accepted = sequence.write(logits[-1 - len(guesses.tokens) :], hidden, guesses)
        if self._blocks.is_recurrent and accepted < len(guesses.tokens):
            self._blocks.restore_state(table)
            return
        self._blocks.commit(table, [*tokens, *guesses.tokens[:accepted]])
        if is_prefill and len(table.ids) in table.checkpoints:
            is_typed = sequence.is_read_ahead and table.ids[-1] not in self._end_ids
            self._blocks.snapshot(table, is_provisional=is_typed)

    def _set_aside(self, sequence: Sequence) -> None:
        if table := sequence.table:
            self._blocks.snapshot(table, is_provisional=not sequence.has_written)
            self._blocks.close(table)
            sequence.table = sequence.hidden = None

    def _remove_finished(self) -> None:
        for sequence in [each for each in self.sequences if each.is_finished]:
            self._set_aside(sequence)
            self.sequences.remove(sequence)
            if self._disk and (request := sequence.request).saved_cache:
                self._disk.save_later(request.saved_cache, sequence.ids[: request.stable_tokens], len(request.ids))


def _is_decoding(sequence: Sequence) -> bool:
    table = sequence.table
    return bool(table and sequence.has_written and len(sequence.ids) - len(table.ids) <= MAX_BACKLOG_TOKENS)


def _planned_tokens(sequence: Sequence) -> int:
    return min(len(sequence.ids) + 1, sequence.total_tokens)
