"""How large a model's parts will be once loaded: from its file headers, or from config.json alone."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..contracts.architecture import Architecture, Linear, holders_in
from ..contracts.errors import BadModel
from ..contracts.families import architecture_of
from ..contracts.families.config import MAX_BLOCKS
from ..contracts.gguf.families import architecture_in, config_of
from ..contracts.gguf.header import Header
from ..contracts.gguf.tensors import head_in
from ..contracts.models import NATIVE_GGUF, Precision, context_tokens_of
from ..contracts.plan import NOT_TEXT, SNAPSHOTS, STATE_SLOTS
from .describe import Description, read_json
from .files import WEIGHT_SUFFIXES
from .headers import Shapes, read_shapes

BLOCK = re.compile(r"(?:^|\.)(?:layers|h|blocks|blk)\.(\d+)\.")
EXPERTS = re.compile(r"\.experts\.|_moe\.(?:in|out)put_linear")
OUTPUT = re.compile(r"lm_head|embed_out|^head\.|^output\.")
# Bits for a weight in a block, scales included.
BITS = {"4-bit": 4.5, "8-bit": 8.5, "bnb-4-bit": 4.5, "bnb-8-bit": 8.0}
# llama.cpp keeps only the window for these families' other layers.
GGUF_FULL_LAYER_EVERY = {"gemma2": 2, "gpt-oss": 2, "cohere2": 4, "gemma3": 6, "gemma3n": 5}
RECURRENT_LAYERS = ("linear_attention", "conv", "mamba")


@dataclass(frozen=True)
class Footprint:
    block_bytes: tuple[int, ...]
    outer_bytes: int
    # Keys and values that each block keeps for every token.
    cached_values: tuple[int, ...]
    hidden_size: int
    widest_layer: int
    longest_context: int
    loader: str
    is_quantized: bool
    # The most that passes through main memory at one time on its way to being quantized.
    loading_bytes: int = 0
    # The same for weights that are on their way to a GPU.
    passing_bytes: int = 0
    # Saved bitsandbytes weights are read by transformers, whole, before they can be split.
    loads_whole: bool = False
    # What llama.cpp keeps in place of every token: a window of keys and values, or a recurrent state. For all layers.
    window_tokens: int = 0
    window_values: int = 0
    recurrent_bytes: int = 0
    # The size of a vocabulary that our engine builds from a GGUF header.
    gguf_tokens: int = 0
    library_bytes: int = 0  # see memory.library_bytes
    # If our own decoder runs it. Its sliding layers and recurrent states are then priced from this.
    architecture: Architecture | None = None
    # The part of each block that may stay on the CPU while the rest is on a GPU.
    expert_bytes: tuple[int, ...] = ()
    # One sequence's recurrent state in each block, on our engine.
    state_bytes: tuple[int, ...] = ()
    has_head: bool = False  # its files have a block for multi-token prediction

    @property
    def weight_bytes(self) -> int:
        return sum(self.block_bytes) + self.outer_bytes

    @cached_property
    def sliding_values(self) -> tuple[int, ...]:
        """As `cached_values`, for the blocks of our own decoder that keep little more than their window."""
        return _values_cached(self.architecture, slides=True) if self.architecture else (0,) * len(self.block_bytes)

    @cached_property
    def scratch_values(self) -> int:
        """For each token of a chunk in our own decoder: what its widest mixer and feed-forward read and write."""

        def of(part: object, used: int) -> int:
            linears = (holder for holder in holders_in(part) if isinstance(holder, Linear))
            return sum((layer.outputs + layer.inputs // 2) * (used if layer.experts else 1) for layer in linears)

        assert self.architecture
        layers, per_layer = self.architecture.layers, self.architecture.per_layer_embedding
        used = max(getattr(branch.part, "used", 1) for layer in layers for branch in layer.feed_forward)
        widest = max(of(layer.mixer, 1) + of(layer.feed_forward, used) for layer in layers)
        return widest + 4 * self.hidden_size + (3 * per_layer.table.inputs if per_layer else 0)

    def described_by(self, architecture: Architecture, expert_bytes: Mapping[int | None, int]) -> "Footprint":
        states = tuple(4 * sum(map(math.prod, layer.states)) for layer in architecture.layers)  # float32
        return replace(
            self,
            state_bytes=states,
            cached_values=_values_cached(architecture, slides=False),
            architecture=architecture,
            expert_bytes=tuple(expert_bytes.get(block, 0) for block in range(len(self.block_bytes))),
        )

    def with_head(self, more_bytes: int = 0) -> "Footprint":
        """It is on the outer device too, and has keys and values as the model's own layers do."""
        first, *others = self.cached_values
        cached_values = (first + max(self.cached_values), *others)
        return replace(self, outer_bytes=self.outer_bytes + more_bytes, cached_values=cached_values, has_head=True)

    def with_draft(self, draft: "Footprint") -> "Footprint":
        """A draft model stays whole on the outer device, which is that of the first block."""
        first, *others = self.cached_values
        return replace(
            self,
            outer_bytes=self.outer_bytes + draft.weight_bytes + (STATE_SLOTS + SNAPSHOTS) * sum(draft.state_bytes),
            cached_values=(first + sum(draft.cached_values) + sum(draft.sliding_values), *others),
            loading_bytes=max(self.loading_bytes, draft.loading_bytes),
            gguf_tokens=self.gguf_tokens + draft.gguf_tokens,
        )


def _values_cached(architecture: Architecture, *, slides: bool) -> tuple[int, ...]:
    mixers = (layer.attention for layer in architecture.layers)
    return tuple(2 * own.key_heads * own.head_size if own and bool(own.window) == slides else 0 for own in mixers)


def footprint_of(found: Description, precision: Precision, more_bytes: int = 0) -> Footprint:
    """`more_bytes` are spread over the blocks, as LoRAs are."""
    if found.gguf and found.loader == NATIVE_GGUF:
        return _footprint_of_native_gguf(found.gguf, more_bytes)
    if found.loader == "gguf":
        return _footprint_of_gguf(found)
    shapes = {name: shape for file in found.weights for name, shape in read_shapes(file).items()}
    config = read_json(found.folder / "config.json")
    return _footprint(config, shapes, found.loader, precision, 4 if found.bits == 32 else 2, more_bytes)


def _footprint_of_native_gguf(header: Header, more_bytes: int) -> Footprint:
    """Each tensor takes the bytes that it has in the file."""
    sizes = _Sizes(config_of(header))
    by_block: Counter[int | None] = Counter()
    experts: Counter[int | None] = Counter()
    for name, tensor in header.tensors.items():
        block = int(found[1]) if (found := BLOCK.search(name)) else None
        by_block[block] += tensor.nbytes
        experts[block] += tensor.nbytes * ("_exps." in name)
    largest = max(tensor.nbytes for tensor in header.tensors.values())
    footprint = Footprint(
        block_bytes=tuple(by_block[block] + more_bytes // sizes.blocks for block in range(sizes.blocks)),
        outer_bytes=by_block[None],
        cached_values=(),
        hidden_size=sizes.hidden,
        widest_layer=sizes.inner,
        longest_context=sizes.context,
        loader=NATIVE_GGUF,
        is_quantized=True,
        # The largest tensor is read first, and is for a moment both mapped and repacked.
        loading_bytes=max(0, 2 * largest - by_block.total()),
        passing_bytes=2 * largest,
        gguf_tokens=sizes.vocabulary,
    ).described_by(architecture_in(header), experts)
    return footprint.with_head(by_block[sizes.blocks]) if head_in(header) else footprint


def _footprint_of_gguf(found: Description) -> Footprint:
    def size(key: str, otherwise: int) -> int:
        return value if isinstance(value := found.metadata.get(key), int) and value > 0 else otherwise

    blocks, hidden, heads = size("block_count", 1), size("embedding_length", 4096), size("attention.head_count", 1)
    _check_depth(blocks)
    key_size = size("attention.key_length", hidden // heads)
    # Hybrids list a number for each layer, which the header's reader passes over.
    key_heads = size("attention.head_count_kv", min(heads, 4) if "attention.head_count_kv" in found.metadata else heads)
    values = key_heads * (key_size + size("attention.value_length", key_size))
    family = found.metadata.get("general.architecture", "")
    interval = size("full_attention_interval", GGUF_FULL_LAYER_EVERY.get(family, 1))
    # Where the header does not say which layers are of which kind, each is priced as both.
    other_layers = blocks - blocks // interval or blocks
    slides = family in GGUF_FULL_LAYER_EVERY or "attention.sliding_window_pattern" in found.metadata
    state, inner = size("ssm.state_size", 0), size("ssm.inner_size", 0)
    convolved = size("ssm.conv_kernel", 0) * (inner + 2 * size("ssm.group_count", 0) * state)
    state_values = state * inner + convolved + hidden * (size("shortconv.l_cache", 0) + size("wkv.head_size", 0))
    file_bytes = sum(file.stat().st_size for file in found.weights)
    return Footprint(
        block_bytes=(file_bytes // blocks,) * blocks,
        outer_bytes=0,
        cached_values=(values // interval,) * blocks,
        hidden_size=hidden,
        widest_layer=size("feed_forward_length", 4 * hidden),
        longest_context=context_tokens_of(found.metadata.get),
        loader="gguf",
        is_quantized=True,
        window_tokens=size("attention.sliding_window", 0) * slides,
        window_values=values * other_layers * slides,
        recurrent_bytes=4 * state_values * other_layers,
    )


def _check_depth(blocks: int) -> None:
    if blocks > MAX_BLOCKS:
        raise BadModel(f"The model's files give it {blocks:,} layers, which none has; download it again.")


def has_only_a_config(path: Path) -> bool:
    return (path / "config.json").is_file() and not any(
        file.suffix in (*WEIGHT_SUFFIXES, ".gguf") for file in path.iterdir()
    )


def footprint_from_config(folder: Path, precision: Precision) -> Footprint:
    """For a model whose weights are not here, supposing that it is built as Llama and its kin are."""
    config = read_json(folder / "config.json")
    quantization = read_json(file) if (file := folder / "quantize_config.json").is_file() else {}
    quantization |= config.get("quantization_config") or {}
    loader = "gptq" if "bits" in quantization else "hf"
    shapes = _assumed_shapes(_Sizes(config), quantization.get("bits"), quantization.get("group_size", -1))
    return _footprint(config, shapes, loader, "as-saved" if quantization else precision, 2, 0)


class _Sizes:
    """config.json's sizes, under whichever of their names it uses."""

    def __init__(self, config: Mapping[str, Any], shapes: Shapes | None = None) -> None:
        self.text = {**config, **config.get("text_config", {})}
        self.hidden = self.first("hidden_size", "n_embd", "d_model", "n_embed")
        self.blocks = self.first("num_hidden_layers", "n_layer", "n_layers", "num_layers")
        if shapes:  # a config may leave out the sizes that are its architecture's defaults
            of_text = {name: shape for name, shape in shapes.items() if not NOT_TEXT.search(name)}
            self.hidden = self.hidden or min(max(of_text.values(), key=math.prod))
            self.blocks = self.blocks or 1 + max((int(n) for name in of_text for n in BLOCK.findall(name)), default=0)
        if not (self.hidden and self.blocks):
            raise BadModel("The model's config.json does not give its size; use the config.json that came with it.")
        _check_depth(self.blocks)
        self.heads = self.first("num_attention_heads", "n_head", "n_heads") or 1
        self.head_size = self.first("head_dim") or self.hidden // self.heads
        one_key = self.text.get("multi_query") and not self.text.get("new_decoder_architecture")
        self.key_heads = 1 if one_key else self.first("num_key_value_heads", "num_kv_heads") or self.heads
        self.inner = self.first("intermediate_size", "n_inner", "ffn_dim") or 4 * self.hidden
        self.experts = self.first("num_local_experts", "num_experts", "n_routed_experts")
        is_gemma = str(self.text.get("model_type")).startswith("gemma")  # its files leave out what is usual for it
        self.vocabulary = self.first("vocab_size") or (262_208 if is_gemma else 32_000)
        self.is_tied = self.text.get("tie_word_embeddings", is_gemma)
        self.context = context_tokens_of(self.text.get, unstated=131_072 if is_gemma else None)

    def first(self, *keys: str) -> int:
        return next((value for key in keys if isinstance(value := self.text.get(key), int) and value >= 0), 0)


def _assumed_shapes(sizes: _Sizes, bits: int | None, group: int) -> Shapes:
    queries, keys = sizes.heads * sizes.head_size, sizes.key_heads * sizes.head_size
    inner = sizes.first("moe_intermediate_size") or sizes.inner
    layers = {"q_proj": (queries, sizes.hidden), "o_proj": (sizes.hidden, queries)}
    layers |= dict.fromkeys(("k_proj", "v_proj"), (keys, sizes.hidden))
    for mlp in [f"experts.{index}" for index in range(sizes.experts)] or ["mlp"]:
        layers |= dict.fromkeys((f"{mlp}.gate_proj", f"{mlp}.up_proj"), (inner, sizes.hidden))
        layers[f"{mlp}.down_proj"] = (sizes.hidden, inner)

    outer = ["embed_tokens"] if sizes.is_tied else ["embed_tokens", "lm_head"]
    shapes: Shapes = {f"{name}.weight": (sizes.vocabulary, sizes.hidden) for name in outer}
    for block in range(sizes.blocks):
        for name, (outputs, inputs) in layers.items():
            layer = f"layers.{block}.self.{name}"
            if bits:
                shapes[f"{layer}.qweight"] = (inputs * bits // 32, outputs)
                shapes[f"{layer}.scales"] = (-(-inputs // group) if group > 0 else 1, outputs)
            else:
                shapes[f"{layer}.weight"] = (outputs, inputs)
    return shapes


def _footprint(
    config: Mapping[str, Any], shapes: Shapes, loader: str, precision: Precision, float_bytes: int, more_bytes: int
) -> Footprint:
    sizes = _Sizes(config, shapes)
    has_output = any(OUTPUT.search(name) for name in shapes)
    by_block: Counter[int | None] = Counter()
    experts: Counter[int | None] = Counter()
    found_sizes = {"hidden_size": sizes.hidden, "num_hidden_layers": sizes.blocks}
    architecture = (
        None if loader == "bnb" or precision.startswith("bnb") else architecture_of({**config, **found_sizes})
    )
    key_widths = {}
    for name, shape in shapes.items():
        found = None if NOT_TEXT.search(name) else BLOCK.search(name)
        block = int(found[1]) if found else None
        is_output = bool(OUTPUT.search(name)) or not has_output
        size = int(math.prod(shape) * _bytes_each(name, shape, block, is_output, loader, precision, float_bytes))
        if "embed_tokens_per_layer" in name:  # it is not quantized
            size = math.prod(shape) * float_bytes
        by_block[block] += size
        experts[block] += size * bool(EXPERTS.search(name))
        if name.endswith(".k_proj.weight") and loader == "hf":
            key_widths[block] = shape[0]

    latent = sizes.first("kv_lora_rank") and sizes.first("kv_lora_rank") + sizes.first("qk_rope_head_dim")
    kinds = sizes.text.get("layer_types") or []
    recurrent = {block for block, kind in enumerate(kinds) if kind in RECURRENT_LAYERS}
    if "mamba" in str(sizes.text.get("model_type")):
        recurrent = set(range(sizes.blocks))
    state_bytes = 4 * 256 * sizes.hidden  # a size that covers today's models
    blocks = range(sizes.blocks)
    footprint = Footprint(
        block_bytes=tuple(by_block[b] + more_bytes // sizes.blocks for b in blocks),
        state_bytes=tuple(state_bytes * (b in recurrent) for b in blocks),
        outer_bytes=by_block[None],
        cached_values=tuple(
            0 if b in recurrent else latent or 2 * key_widths.get(b, sizes.key_heads * sizes.head_size) for b in blocks
        ),
        hidden_size=sizes.hidden,
        widest_layer=sizes.inner,
        longest_context=sizes.context,
        loader="bnb" if precision.startswith("bnb") else loader,
        is_quantized=loader != "hf" or precision != "as-saved",
        loads_whole=loader == "bnb",
        loading_bytes=0 if precision == "as-saved" else _quantizing_bytes(shapes, float_bytes),
    )
    if not architecture:
        return footprint
    footprint = footprint.described_by(architecture, experts)
    return footprint.with_head() if "mtp.fc.weight" in shapes else footprint  # its weights are among the outer ones


def _quantizing_bytes(shapes: Shapes, float_bytes: int) -> int:
    """The largest layer with two copies of its result, a block's stacked experts, and the calibration pass."""
    stacked = Counter[str]()
    for name, shape in shapes.items():
        stacked[name.rpartition(".")[0]] += math.prod(shape) * (len(shape) == 3)
    largest = max(math.prod(shape) for shape in shapes.values() if len(shape) != 3)
    return int(largest * (float_bytes + 1.7)) + max(stacked.values()) * float_bytes + (128 << 20)


def _bytes_each(
    name: str,
    shape: tuple[int, ...],
    block: int | None,
    is_output: bool,
    loader: str,
    precision: Precision,
    float_bytes: int,
) -> float:
    """What one element of a stored tensor becomes in memory."""
    kind = name.rpartition(".")[2]
    if kind.endswith(("_proj_blocks", "_proj_scales")):  # MXFP4's bytes
        return 1
    if kind in ("qzeros", "zeros", "weight_zero_point") or len(shape) == 4:  # GPT-2's files hold attention masks
        return 0
    if kind in ("qweight", "weight_packed", "scales", "weight_scale") or len(shape) < 2:
        return 4  # a word of codes; a scale with its zero; or a small tensor, which is widened
    if loader == "bnb":
        return 2 if block is None else 1
    if precision == "as-saved" or (precision.startswith("bnb") and (block is None or ".experts." in name)):
        return float_bytes
    return max(BITS[precision], 6.5 if block is None and is_output else 0) / 8
