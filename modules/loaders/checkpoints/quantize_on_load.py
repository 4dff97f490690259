"""`--quantize`: an ordinary checkpoint in packed form, which is kept on disk for the next load."""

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
from ...engine.model.disk_offload import Disk
from ...kernels.quantized import PackedWeight
from .calibration import Keep, pack_checkpoint
from .meta_model import Skeleton
from .pretrained import Built
from .weight_files import Checkpoint

# Raise this when the packed layout or the rounding changes, and old results are made again.
VERSION = 1
PARTS = ("codes", "scales", "zeros", "order")
SIZES = ("blocks_per_group", "inputs", "outputs")

Packed = dict[str, PackedWeight]


def build_quantized(spec: ModelSpec, config: PreTrainedConfig, report: Report) -> Built:
    bits = int(spec.precision.removesuffix("-bit"))
    kept = _Kept(spec, bits)
    skeleton, checkpoint = Skeleton(spec, config), Checkpoint(spec.weights)
    if (packed := kept.read(skeleton.placement.put_packed)) is None:
        report(Progress(f"Packing to {bits} bits (only the first time)", 0))
        packed = pack_checkpoint(spec, copy.deepcopy(config), bits, report, skeleton.placement.put_packed)
        kept.write(packed)

    for layer, weight in packed.items():
        skeleton.put_packed(layer, weight)
    for name, read in skeleton.sources(checkpoint, checkpoint).items():
        if name.removesuffix(".weight") not in packed:
            skeleton.put_tensor(name, read())
    return skeleton.finish()


class _Kept:
    """One file for each model and width. It is only a cache: if it is stale or damaged, it is made again."""

    def __init__(self, spec: ModelSpec, bits: int) -> None:
        assert spec.cache_folder
        place = hashlib.sha256(bytes(spec.weights[0])).hexdigest()[:12]
        self._file = spec.cache_folder / "quantized" / f"{Path(spec.name).name[:60]}-{bits}bit-{place}.safetensors"
        sources = (file.stat() for file in (*spec.weights, Path(spec.location, "config.json")))
        self._fingerprint = json.dumps([VERSION, *((status.st_size, status.st_mtime_ns) for status in sources)])

    def read(self, keep: Keep) -> Packed | None:
        try:
            with safe_open(self._file, "pt", backend="pread") as file:
                notes = file.metadata()
                if notes["fingerprint"] != self._fingerprint:
                    return None
                owners, sizes = json.loads(notes["owners"]), json.loads(notes["sizes"])
                weights = {
                    owner: keep(
                        owner,
                        PackedWeight(**{part: file.get_tensor(f"{owner}.{part}") for part in PARTS}, **sizes[owner]),
                    )
                    for owner in sizes
                }
        except (OSError, SafetensorError, LookupError, TypeError):
            return None
        return {layer: weights[owner] for layer, owner in owners.items()}

    def write(self, packed: Packed) -> None:
        owner_of = {id(weight): layer for layer, weight in packed.items()}  # tied layers are saved once
        weights = {owner: packed[owner] for owner in owner_of.values()}
        tensors = {f"{owner}.{part}": getattr(weight, part) for owner, weight in weights.items() for part in PARTS}
        notes = {
            "fingerprint": self._fingerprint,
            "owners": json.dumps({layer: owner_of[id(weight)] for layer, weight in packed.items()}),
            "sizes": json.dumps(
                {owner: {size: getattr(weight, size) for size in SIZES} for owner, weight in weights.items()}
            ),
        }
        unfinished = self._file.with_suffix(".part")
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            # safetensors would copy all that is on a card into main memory at once.
            disk = Disk(self._file.parent)
            save_file({name: t if t.is_cpu else disk.keep(t.cpu()) for name, t in tensors.items()}, unfinished, notes)
            unfinished.replace(self._file)
        except (OSError, SafetensorError) as error:
            print(f"The packed model could not be kept ({error}), so the next load packs it again.", file=sys.stderr)
            with suppress(OSError):
                unfinished.unlink()
