"""Quantizes an ordinary checkpoint, one tensor at a time, during one pass over a calibration text.

When the pass reaches a layer, that layer's inputs show which of its weights matter most. It is
read, quantized accordingly, and used in that form for the rest of the pass.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import torch
from torch import nn
from transformers import PreTrainedConfig
from transformers.pytorch_utils import Conv1D

from ...contracts.models import ModelSpec, Progress, Report
from ...engine.fallback.layers import KernelLinear
from ...engine.fallback.lora import embedding_scale
from ...kernels.cpu.linear import CpuMatmul
from ...kernels.cpu.quantize import GROUP, quantize_weight
from ...kernels.quantized import QuantizedWeight
from .architecture import mismatch
from .loading import CALIBRATION_TEXT
from .meta_model import MetaModel
from .tokenizer import auto_tokenizer
from .weight_files import Checkpoint

# Moves a layer's weight to where it will stay, so that it need not wait in main memory.
Keep = Callable[[str, QuantizedWeight], QuantizedWeight]

MAX_TOKENS = 640
# Every logit comes straight from the output layer, so its errors cost the most.
OUTPUT_LAYER_BITS = 6
# No input counts for less than this share of a typical one: other texts will use it more.
IMPORTANCE_FLOOR = 0.1


def quantize_checkpoint(
    spec: ModelSpec, config: PreTrainedConfig, bits: int, report: Report, keep: Keep
) -> dict[str, QuantizedWeight]:
    """The quantized weight of each large layer, by the layer's name in the model."""
    return _Quantizer(replace(spec, plan=None), config, bits, report, keep).run()


class _Quantizer:
    def __init__(self, spec: ModelSpec, config: PreTrainedConfig, bits: int, report: Report, keep: Keep) -> None:
        self._spec, self._bits, self._report, self._keep = spec, bits, report, keep
        self._meta_model, checkpoint = MetaModel(spec, config), Checkpoint(spec.weights)
        model = self._meta_model.model
        self._modules = dict(model.named_modules())
        name_of = {module: name for name, module in self._modules.items()}
        self._embedding, self._output = name_of[model.get_input_embeddings()], name_of[model.get_output_embeddings()]

        self._sources = self._meta_model.sources(checkpoint, checkpoint)
        self._is_tied = self._meta_model.are_tied(self._embedding, self._output)
        if self._is_tied:
            names = (f"{self._embedding}.weight", f"{self._output}.weight")
            self._sources |= {other: self._sources[name] for name in names if name in self._sources for other in names}
        self._layers = [name for name, module in self._modules.items() if self._is_worth_quantizing(name, module)]
        self._quantized: dict[str, QuantizedWeight] = {}

    @torch.no_grad()
    def run(self) -> dict[str, QuantizedWeight]:
        for layer in self._layers:
            self._meta_model.model.set_submodule(layer, self._stand_in(layer))
        for name, read in self._sources.items():
            if name.removesuffix(".weight") not in self._layers:
                self._meta_model.put_tensor(name, read())
        model, placement = self._meta_model.finish()
        model.eval()
        placement.finish()
        with suppress(_PassComplete):
            model(input_ids=self._text_ids(), use_cache=False)

        for layer in self._layers:  # the embedding, and experts that the text never called on
            if layer == self._embedding and self._is_tied and self._output in self._layers:
                self._quantized[layer] = self._quantized[self._output]
            elif layer not in self._quantized:
                self._quantize(layer, inputs=None)
        return self._quantized

    def _is_worth_quantizing(self, name: str, module: nn.Module) -> bool:
        if name != self._embedding and type(module) not in (nn.Linear, Conv1D):
            return False
        is_router = name.endswith((".gate", ".router", ".router.proj"))
        return f"{name}.weight" in self._sources and min(module.weight.shape) >= GROUP and not is_router  # type: ignore[arg-type]

    def _stand_in(self, layer: str) -> nn.Module:
        original = self._modules[layer]
        if layer == self._embedding:
            return _EmbeddingStandIn(lambda ids: self._weight(layer)[ids].float() * embedding_scale(original))

        def matmul(x: torch.Tensor) -> torch.Tensor:
            quantized = (
                self._quantized[layer].map(torch.Tensor.cpu) if layer in self._quantized else self._quantize(layer, x)
            )
            if layer == self._output:  # nobody reads the logits, and they would take real memory
                raise _PassComplete
            return CpuMatmul(quantized)(x)

        inputs, outputs = self._meta_model.features(layer) or (0, 0)
        return KernelLinear(
            matmul, lambda: self._weight(layer).float(), (outputs, inputs), getattr(original, "bias", None)
        )

    def _weight(self, layer: str) -> torch.Tensor:
        """[outputs, inputs], read from the file."""
        original, weight = self._modules[layer], self._sources[f"{layer}.weight"]()
        if weight.shape != original.weight.shape:
            raise mismatch(self._spec, layer)
        return weight.T if isinstance(original, Conv1D) else weight

    def _quantize(self, layer: str, inputs: torch.Tensor | None) -> QuantizedWeight:
        weight = self._weight(layer)
        importance = torch.ones(weight.shape[1]) if inputs is None else _importance(inputs)
        bits = max(self._bits, OUTPUT_LAYER_BITS) if layer == self._output else self._bits
        quantized = quantize_weight(weight, importance, bits)
        self._quantized[layer] = self._keep(layer, quantized)
        self._report(
            Progress(f"Quantizing to {self._bits} bits (only the first time)", len(self._quantized) / len(self._layers))
        )
        return quantized

    def _text_ids(self) -> torch.Tensor:
        tokenizer = auto_tokenizer(self._spec)
        text = CALIBRATION_TEXT.read_text(encoding="utf-8")
        if tokenizer.chat_template:
            chat = [{"role": "user", "content": "Write me a few things."}, {"role": "assistant", "content": text}]
            ids = tokenizer.apply_chat_template(chat, return_dict=False)
        else:
            ids = tokenizer.encode(text, verbose=False)
        config = self._meta_model.model.config.get_text_config(decoder=True)
        return torch.tensor([ids[: min(MAX_TOKENS, getattr(config, "max_position_embeddings", MAX_TOKENS))]])


def _importance(inputs: torch.Tensor) -> torch.Tensor:
    """Each token counts alike; otherwise the first, whose activations are huge, would decide alone."""
    squares = inputs.square()
    squares /= squares.mean(dim=1, keepdim=True).clamp(min=1e-20)
    importance = squares.mean(dim=0)
    return importance + IMPORTANCE_FLOOR * importance.median() + len(inputs) ** -2


class _PassComplete(Exception):
    pass


class _EmbeddingStandIn(nn.Module):
    def __init__(self, rows_of: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.forward = rows_of
