"""`--quantize`: an ordinary checkpoint is quantized, and the result cached on disk for the next load."""

import copy
import hashlib
import json
import sys
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from transformers import PreTrainedConfig

from ...contracts.models import ModelSpec, Progress, Report
from ...engine.disk_offload import Disk
from ...kernels.quantized import QuantizedWeight
from .calibration import Keep, quantize_checkpoint
from .meta_model import MetaModel
from .pretrained import Built
from .weight_files import Checkpoint

# Raise this when the quantized format or the quantizer changes, and old results are made again.
VERSION = 1
PARTS = ("codes", "scales", "zeros", "order")
SIZES = ("blocks_per_group", "inputs", "outputs")

Quantized = dict[str, QuantizedWeight]


def build_quantized(spec: ModelSpec, config: PreTrainedConfig, report: Report) -> Built:
    bits = int(spec.precision.removesuffix("-bit"))
    cache = _QuantizedCache(spec, bits)
    meta_model, checkpoint = MetaModel(spec, config), Checkpoint(spec.weights)
    if (quantized := cache.read(meta_model.placement.put_quantized)) is None:
        report(Progress(f"Quantizing to {bits} bits (only the first time)", 0))
        quantized = quantize_checkpoint(spec, copy.deepcopy(config), bits, report, meta_model.placement.put_quantized)
        cache.write(quantized)

    for layer, weight in quantized.items():
        meta_model.put_quantized(layer, weight)
    for name, read in meta_model.sources(checkpoint, checkpoint).items():
        if name.removesuffix(".weight") not in quantized:
            meta_model.put_tensor(name, read())
    return meta_model.finish()


class _QuantizedCache:
    """One file for each model and width. It is only a cache: if it is stale or damaged, it is made again."""

    def __init__(self, spec: ModelSpec, bits: int) -> None:
        assert spec.cache_folder
        path_hash = hashlib.sha256(bytes(spec.weights[0])).hexdigest()[:12]
        self._file = spec.cache_folder / "quantized" / f"{Path(spec.name).name[:60]}-{bits}bit-{path_hash}.safetensors"
        sources = (file.stat() for file in (*spec.weights, Path(spec.location, "config.json")))
        self._fingerprint = json.dumps([VERSION, *((status.st_size, status.st_mtime_ns) for status in sources)])

    def read(self, keep: Keep) -> Quantized | None:
        try:
            with safe_open(self._file, "pt", backend="pread") as file:
                metadata = file.metadata()
                if metadata["fingerprint"] != self._fingerprint:
                    return None
                owners, sizes = json.loads(metadata["owners"]), json.loads(metadata["sizes"])
                weights = {
                    owner: keep(
                        owner,
                        QuantizedWeight(**{part: file.get_tensor(f"{owner}.{part}") for part in PARTS}, **sizes[owner]),
                    )
                    for owner in sizes
                }
        except (OSError, SafetensorError, LookupError, TypeError):
            return None
        return {layer: weights[owner] for layer, owner in owners.items()}

    def write(self, quantized: Quantized) -> None:
        owner_of = {id(weight): layer for layer, weight in quantized.items()}  # tied layers are saved once
        weights = {owner: quantized[owner] for owner in owner_of.values()}
        tensors = {f"{owner}.{part}": getattr(weight, part) for owner, weight in weights.items() for part in PARTS}
        metadata = {
            "fingerprint": self._fingerprint,
            "owners": json.dumps({layer: owner_of[id(weight)] for layer, weight in quantized.items()}),
            "sizes": json.dumps(
                {owner: {size: getattr(weight, size) for size in SIZES} for owner, weight in weights.items()}
            ),
        }
        unfinished = self._file.with_suffix(".part")
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            # safetensors would copy all that is on a GPU into main memory at once.
            disk = Disk(self._file.parent)
            save_file(
                {name: t if t.is_cpu else disk.keep(t.cpu()) for name, t in tensors.items()}, unfinished, metadata
            )
            unfinished.replace(self._file)
        except (OSError, SafetensorError) as error:
            print(
                f"The quantized model could not be cached ({error}); the next load quantizes it again.", file=sys.stderr
            )
            with suppress(OSError):
                unfinished.unlink()
