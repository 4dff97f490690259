"""Runs the scripts' logits processors here, beside their own state, on logits that the worker lends."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from ...contracts.generation import AdjustLogits
from ..extensions import Extension, Extensions
from .state import State

HOOK, IDS_HOOK = "logits_processor_modifier", "tokenizer_modifier"


def adjuster_for(
    extensions: Extensions, state: State, prompt: Sequence[int], text: Callable[[], str]
) -> AdjustLogits | None:
    if not extensions.with_hook(HOOK, IDS_HOOK):
        return None
    torch = import_module("torch")  # the server does without it, until a script asks for tensors
    for extension in extensions.with_hook(IDS_HOOK):
        result = extensions.call(extension, IDS_HOOK, state, text(), torch.tensor([prompt]), None)
        with extensions.guarding(extension, f"in {IDS_HOOK}()"):
            if result and (result[1].tolist() != [prompt] or result[2] is not None):
                raise ValueError(
                    "it may look at the prompt's ids here, but can change neither them nor their embeddings"
                )

    processors: list[Any] = []
    owners: dict[int, Extension] = {}
    for extension in extensions.with_hook(HOOK):
        changed = extensions.call(extension, HOOK, processors, torch.tensor([prompt]), returning=list)
        processors = processors if changed is None else changed
        owners = {id(processor): owners.get(id(processor), extension) for processor in processors}

    def adjust(history: Sequence[int], logits: bytes) -> bytes:
        ids, scores = torch.tensor([history]), torch.frombuffer(bytearray(logits), dtype=torch.float32)[None]
        for processor in processors:
            if (extension := owners[id(processor)]).script:
                with extensions.guarding(extension, "in its logits processor"):
                    result = processor(ids, scores.clone()).detach().float().reshape(scores.shape)
                    if not result.max().isfinite():
                        raise ValueError("it left no token that can be chosen")
                    scores = result
        return bytes(scores.numpy())

    return adjust if processors else None
