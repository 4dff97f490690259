"""The decode loop that the loaders of checkpoints share."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import torch

from ..contracts.errors import BadInput, BadModel
from ..contracts.generation import Cancel, Done, Event, Request, ScoredPrompt, Started, Token
from ..contracts.models import Adapter, ModelInfo
from .model_runner import ModelRunner
from .sampling.banned_words import sampling_for
from .sampling.detokenizer import Detokenizer, Vocabulary
from .sampling.logits_processors import Grammars, LogitsProcessors
from .sampling.sampler import Sampler
from .speculative.draft_model import DraftModel
from .speculative.proposers import Speculator


class TorchBackend:
    def __init__(
        self,
        runner: ModelRunner,
        vocabulary: Vocabulary,
        info: ModelInfo,
        *,
        uses_gpu: bool,
        speculate: bool,
        draft: DraftModel | None,
    ) -> None:
        self.info, self.runner = info, runner
        self._vocabulary, self._grammars = vocabulary, Grammars(vocabulary)
        self._speculates, self._draft = speculate and runner.can_rewind, draft
        self._uses_gpu = uses_gpu
        self._has_adapters = False

    @torch.inference_mode()
    def set_adapters(self, adapters: Sequence[Adapter]) -> None:
        self.runner.model.set_adapters(adapters)
        self._has_adapters = bool(adapters)
        self.runner.cache.clear()

    @torch.inference_mode()
    def prefill(self, ids: list[int], cancel: Cancel, only_if_room: bool = False) -> bool:
        if not (ids and self.runner.has_cache and max(ids) < self.runner.vocabulary_size):
            return False
        steps = self.runner.prefill_ahead(ids, only_if_room)
        if self._draft and self._draft.can_propose_after(ids):
            steps = chain(steps, self._draft.runner.prefill_ahead(ids, only_if_room))
        is_cached = False
        for is_cached in steps:  # noqa: B007 (the last step's)
            if cancel.is_set():
                return False
        return is_cached

    @torch.inference_mode()
    def generate(self, request: Request, cancel: Cancel) -> Iterator[Event]:
        ids = request.ids
        if not 0 <= min(ids) <= max(ids) < self.runner.vocabulary_size:
            raise BadInput(f"Token ids must be from 0 to {self.runner.vocabulary_size - 1} for this model.")
        processors = LogitsProcessors(request, self._grammars, self.runner.vocabulary_size)
        # The last token is always computed, because its logits are not kept.
        reusable = [] if request.score_prompt else ids[:-1]
        yield Started(self.runner.prepare(reusable, len(ids) + request.max_new_tokens, request.reserve_tokens))

        prompt_text = Detokenizer(self._vocabulary.decode)
        scored = [Token(prompt_text.add(ids[0]), id=ids[0])]
        for logits in self.runner.prefill(ids, every_position=request.score_prompt):
            if cancel.is_set():
                yield Done("cancelled")
                return
            if request.score_prompt:
                for row, token in zip(logits, ids[len(scored) :], strict=False):
                    scored.append(self._describe(token, prompt_text.add(token), row, request))
        if request.score_prompt:
            yield ScoredPrompt(tuple(scored))
        yield from self._decode(request, processors, logits[-1:], cancel)

    def _decode(
        self, request: Request, processors: LogitsProcessors, logits: torch.Tensor, cancel: Cancel
    ) -> Iterator[Event]:
        text = Detokenizer(self._vocabulary.decode_visible, before=request.ids)
        for token, row in islice(self._tokens(request, processors, logits, cancel), request.max_new_tokens):
            if token in self._vocabulary.end_ids:
                if request.score_prompt:  # clients that score count on an entry for the token after the prompt
                    yield replace(self._describe(token, "", row, request), control="")
                yield Done("stop")
                return
            yield self._describe(token, text.add(token), row, request)
            if cancel.is_set():
                yield Done("cancelled")
                return
        yield Done("length")

    def _tokens(
        self, request: Request, processors: LogitsProcessors, logits: torch.Tensor, cancel: Cancel
    ) -> Iterator[tuple[int, torch.Tensor]]:
        """Each token of the reply, with the logits that it was picked from."""
        history, last_length = list(request.ids), len(request.ids) + request.max_new_tokens - 1
        sampler = Sampler(sampling_for(request), request.seed, self._vocabulary)
        speculator, proposals = Speculator(history, self.runner.costs, self._draft), list[int]()
        # A GPU rounds differently in steps of different sizes, and those sizes depend on the clock.
        speculates = self._speculates and not (request.must_repeat and self._uses_gpu)
        while True:
            for row, proposal in zip(logits, [*proposals, None], strict=True):
                self._check_finite(row)
                history.append(token := sampler.pick(processors.apply(row.numpy(), history), history))
                yield token, row
                processors.add(token)
                speculator.add(token)
                if token != proposal:
                    break
            if proposals:  # those after the first that was rejected
                self.runner.cache.rewind(len(history) - 1)
            proposals = speculator.propose(history, last_length - len(history), cancel) if speculates else []
            logits = self.runner.forward([token, *proposals], every_position=True)

    def _describe(self, token: int, text: str, logits: torch.Tensor, request: Request) -> Token:
        control = "" if text else self._vocabulary.controls.get(token, "")
        if request.top_logprobs is None:
            return Token(text, control=control, id=token)
        self._check_finite(logits)
        logprobs = logits.log_softmax(-1)
        best = logprobs.topk(request.top_logprobs)
        names = [text if other == token else self._vocabulary.decode([other]) for other in best.indices.tolist()]
        return Token(text, float(logprobs[token]), tuple(zip(names, best.values.tolist(), strict=True)), control, token)

    def _check_finite(self, logits: torch.Tensor) -> None:
        # Some models rule tokens out with minus infinity, so only the highest logit must be finite.
        if math.isfinite(logits.numpy().max()):
            return
        self.runner.cache.clear()
        if self._has_adapters:
            cause = "a LoRA that is damaged or weighted too highly, so lower its weight or remove it"
        else:
            cause = "a wrong rope setting or damaged weights, so clear the rope settings or download the model again"
        raise BadModel(f"The model computed values that are not numbers; the likely cause is {cause}.")
