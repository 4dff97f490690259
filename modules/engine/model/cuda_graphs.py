"""Decodes a token on a GPU by replaying a recorded CUDA graph, which skips Python and the launches."""

from collections.abc import Callable
from functools import cache

import torch
from transformers import PreTrainedModel

from ..cache.kv_cache import KVCache

# A graph has fixed shapes, so attention covers the cache in spans of this many tokens.
SPAN_TOKENS = 512

Step = Callable[[], torch.Tensor]


def can_be_recorded(module: torch.nn.Module) -> bool:
    """Experts, bitsandbytes' int8 and dynamic rope look at a result on the way, which a graph cannot do."""
    is_int8 = type(module).__name__ == "Linear8bitLt"
    return not (hasattr(module, "experts") or is_int8 or "dynamic" in str(getattr(module, "rope_type", "")))


@cache
def _side_stream() -> torch.cuda.Stream:
    """Only one, because cuBLAS keeps a workspace for each."""
    return torch.cuda.Stream()


def record(step: Step) -> Step:
    """Return a function that repeats the GPU's part of `step`, and returns the same tensor each time."""
    side, graph = _side_stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # this also restores the stream if the recording fails
        step()  # libraries set themselves up on the first call, which cannot be recorded
        with torch.cuda.graph(graph, stream=side):
            logits = step()
    torch.cuda.current_stream().wait_stream(side)

    def replay() -> torch.Tensor:
        graph.replay()
        return logits

    return replay


class GraphDecoder:
    """For a model on one GPU whose attention is ours. One graph is kept: the span changes seldom."""

    def __init__(self, model: PreTrainedModel, kv_cache: KVCache, device: torch.device) -> None:
        self._model, self._cache = model, kv_cache
        self._token, self._position = torch.zeros((2, 1, 1), dtype=torch.long, device=device)
        self._recorded: tuple[tuple[int, int], Step] | None = None

    def forget(self) -> None:
        """The graph holds addresses, so it goes when the cache or an adapter changes."""
        self._recorded = None

    def forward(self, token: int) -> torch.Tensor:
        length = len(self._cache.ids)
        self._token.fill_(token)
        self._position.fill_(length)
        shapes = (min(length - length % SPAN_TOKENS + SPAN_TOKENS, self._cache.capacity), self._cache.capacity)
        if self._recorded is None or self._recorded[0] != shapes:
            self.forget()
            self._recorded = (shapes, record(lambda: self._step(span=shapes[0])))
        logits = self._recorded[1]()
        self._cache.note_written(length + 1)
        return logits

    def _step(self, span: int) -> torch.Tensor:
        with self._cache.writing_at(self._position[0], span):
            arguments = {"position_ids": self._position, "token_position": self._position, "logits_to_keep": 1}
            logits: torch.Tensor = self._model(input_ids=self._token, cache=self._cache.hf_cache, **arguments).logits
        return logits
