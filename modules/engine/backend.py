"""The decode loop that the hf, bnb and gptq loaders share."""

from collections.abc import Iterator, Sequence

import torch

from ..contracts.errors import BadInput, BadModel
from ..contracts.generation import Cancel, Done, Event, Request, ScoredPrompt, Started, Token
from ..contracts.models import Adapter, ModelInfo
from .detokenize import Detokenizer, Vocabulary
from .lora import Adapters
from .placement import Placement
from .reader import Reader
from .sampling import Sampler


class TorchBackend:
    def __init__(self, reader: Reader, placement: Placement, vocabulary: Vocabulary, info: ModelInfo) -> None:
        self.info, self.reader = info, reader
        model = reader.model
        self._vocabulary = vocabulary
        self._vocabulary_size: int = model.config.get_text_config(decoder=True).vocab_size
        self._adapters = Adapters(model, placement)
        self._has_adapters = False

    @torch.inference_mode()
    def set_adapters(self, adapters: Sequence[Adapter]) -> None:
        self._adapters.set(adapters)
        self._has_adapters = bool(adapters)
        self.reader.start_afresh()

    @torch.inference_mode()
    def generate(self, request: Request, cancel: Cancel) -> Iterator[Event]:
        ids = request.ids
        if not 0 <= min(ids) <= max(ids) < self._vocabulary_size:
            raise BadInput(f"Token ids must be from 0 to {self._vocabulary_size - 1} for this model.")
        # The last token is always read, because its logits are not kept.
        reusable = [] if request.score_prompt else ids[:-1]
        capacity = request.reserve_tokens and min(request.reserve_tokens, self.info.context_tokens)
        yield Started(cached_tokens=self.reader.prepare(reusable, len(ids) + request.max_new_tokens, capacity))

        prompt_text = Detokenizer(self._vocabulary.decode)
        scored = [Token(prompt_text.add(ids[0]))]
        for logits in self.reader.read_prompt(ids, every_position=request.score_prompt):
            if cancel.is_set():
                yield Done("cancelled")
                return
            if request.score_prompt:
                for row, token in zip(logits, ids[len(scored) :], strict=False):
                    scored.append(self._describe(token, prompt_text.add(token), row, request))
        if request.score_prompt:
            yield ScoredPrompt(tuple(scored))
        yield from self._write(request, logits[-1], cancel)

    def _write(self, request: Request, logits: torch.Tensor, cancel: Cancel) -> Iterator[Event]:
        text = Detokenizer(self._vocabulary.decode_visible, before=request.ids)
        sampler = Sampler(request.sampling, request.seed, self._vocabulary)
        for remaining in reversed(range(request.max_new_tokens)):
            self._check_finite(logits)
            token = sampler.pick(logits.numpy(), self.reader.cache.ids)
            if token in self._vocabulary.end_ids:
                yield Done("stop")
                return
            yield self._describe(token, text.add(token), logits, request)
            if cancel.is_set():
                yield Done("cancelled")
                return
            if remaining:
                logits = self.reader.read([token])[-1]
        yield Done("length")

    def _describe(self, token: int, text: str, logits: torch.Tensor, request: Request) -> Token:
        if request.top_logprobs is None:
            return Token(text)
        self._check_finite(logits)
        logprobs = logits.log_softmax(-1)
        best = logprobs.topk(request.top_logprobs)
        names = [text if other == token else self._vocabulary.decode([other]) for other in best.indices.tolist()]
        return Token(text, float(logprobs[token]), tuple(zip(names, best.values.tolist(), strict=True)))

    def _check_finite(self, logits: torch.Tensor) -> None:
        # Some models rule tokens out with minus infinity, so only the highest logit must be finite.
        if logits.max().isfinite():
            return
        self.reader.cache.rewind(0)
        if self._has_adapters:
            cause = "a LoRA that is damaged or weighted too highly, so lower its weight or remove it"
        else:
            cause = "a wrong rope setting or damaged weights, so clear the rope settings or download the model again"
        raise BadModel(f"The model computed values that are not numbers; the likely cause is {cause}.")
