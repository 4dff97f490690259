"""Which of the models on this computer could be another's draft model."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..contracts.errors import BadModel
from ..contracts.families.heads import ASSISTANTS, assistant_head
from ..contracts.gguf.families import config_of
from ..contracts.models import NATIVE_GGUF, Precision
from .describe import Description, describe, read_json
from .footprint import Footprint, footprint_of
from .gguf_engine import why_unsupported
from .library import Library

# A draft pays if its tokens cost less than about this share of the model's.
LARGEST_SHARE = 1 / 8


def drafts_for(found: Description, model: Footprint, library: Library) -> list[str]:
    """The best first: an assistant that was made for it, and then the smallest of its family and vocabulary.

    Checking guesses reads more experts, so a model with those gains nothing, and one with a head of its own needs none.
    """
    if not model.architecture or model.has_head:
        return []
    kin, sizes = _kinship(found), dict[str, int]()
    for name, path in library.models().items():
        if _file_bytes(path) > 4 * LARGEST_SHARE * model.weight_bytes:  # even at 4 bits
            continue
        with suppress(BadModel):
            other = describe(path)
            if other.gguf and why_unsupported(other.gguf):
                continue
            if (config := _config(other)).get("model_type") in ASSISTANTS:
                sizes |= {name: 0} if assistant_head(config, model.architecture) else {}
            elif _kinship(other) == kin and not model.architecture.has_experts:
                other = replace(other, loader=NATIVE_GGUF) if other.gguf else other
                sizes[name] = footprint_of(other, draft_precision(other)).weight_bytes
    return sorted((name for name in sizes if sizes[name] <= LARGEST_SHARE * model.weight_bytes), key=sizes.__getitem__)


def draft_precision(draft: Description) -> Precision:
    """Its guesses are all checked, so its speed counts and its precision hardly does."""
    return "as-saved" if draft.is_quantized else "4-bit"


def _config(found: Description) -> dict[str, Any]:
    return dict(config_of(found.gguf) if found.gguf else read_json(found.folder / "config.json"))


def _kinship(found: Description) -> tuple[object, object]:
    """The worker compares the tokenizers themselves. A family's sizes pad their vocabularies differently."""
    config = _config(found)
    text = config | (config.get("text_config") or {})
    return text.get("model_type"), isinstance(size := text.get("vocab_size"), int) and size // 4096


def _file_bytes(path: Path) -> int:
    with suppress(OSError):
        return sum(file.stat().st_size for file in (path.glob("*.safetensors") if path.is_dir() else [path]))
    return 0
