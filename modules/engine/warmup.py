"""Warmup: does at load what a chat will do later, so that a model that has loaded neither waits nor fails."""

import sys
from contextlib import ExitStack, suppress

import torch

from ..contracts.plan import CHUNK_TOKENS, is_gpu
from .model.placement import Placement
from .model_runner import ModelRunner

# What a graph's longer, masked attention may change in 16-bit logits.
GRAPH_TOLERANCE = 0.05
TOKENS = (5, 6, 7, 8, 9, 10, 11, 12)


class _Enough(Exception):
    pass


@torch.inference_mode()
def warm_up(runner: ModelRunner, placement: Placement) -> None:
    graphs, runner.graphs = runner.graphs, None
    expected = _short_chat(runner)  # allocates the cache and compiles the kernels
    if graphs:
        runner.graphs = graphs
        try:
            error = float((_short_chat(runner) - expected).norm() / expected.norm())
            fault = None if error < GRAPH_TOLERANCE else f"they are off by {error:.0%}"
        except Exception as failure:
            fault = repr(failure)[:200]
        if fault:
            runner.graphs = None
            print(f"CUDA graphs do not work for this model ({fault}), so it runs without them.", file=sys.stderr)
    _largest_step(runner, placement)
    runner.reset()


def _short_chat(runner: ModelRunner) -> torch.Tensor:
    runner.prepare([], total_tokens=len(TOKENS))
    runner.forward(TOKENS[:-2])
    runner.forward(TOKENS[-2:-1])
    return runner.forward(TOKENS[-1:])


def _largest_step(runner: ModelRunner, placement: Placement) -> None:
    """A whole chunk at the end of a full cache. Blocks on the CPU are alike and slow, so one stands for all."""
    chunk = min(CHUNK_TOKENS, runner.cache.capacity)
    if runner.graphs:  # the widest graph keeps its memory during the chunk, as it would in a chat
        _suppose_cached(runner, runner.cache.capacity - 1)
        runner.forward(TOKENS[:1])
    runner.cache.clear()
    # Some recurrent layers take a whole chunk only at the start, and their state does not grow anyway.
    _suppose_cached(runner, runner.cache.capacity - chunk if runner.resumes_in_chunks else 0)

    def stop(*_: object) -> None:
        raise _Enough

    with ExitStack() as hooks, suppress(_Enough):
        for block in [block for block, device in placement.blocks if not is_gpu(device)][:1]:
            hooks.enter_context(block.register_forward_hook(stop))
        runner.forward([TOKENS[0]] * chunk)


def _suppose_cached(runner: ModelRunner, tokens: int) -> None:
    runner.cache.ids[:] = [TOKENS[0]] * tokens
    runner.cache.note_written(tokens)
