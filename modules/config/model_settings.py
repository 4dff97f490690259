"""The settings that decide how a model is loaded."""

from typing import Annotated, Literal

from pydantic import Field

from ..contracts.models import Precision, Rope
from .controls import Control, Schema

NO_DRAFT = "none"  # as the draft model, it keeps one from being found
MAX_LORA_WEIGHT = 4


class ModelSettings(Schema):
    """Remembered for each model, under its exact name."""

    precision: Annotated[
        Precision,
        Control(
            "Loading",
            "Quantization",
            "Fewer bits for each weight: 4 need about a third of the memory. A quantized model loads as it is.",
            choices=("As saved", "4 bits", "8 bits", "4 bits (bitsandbytes)", "8 bits (bitsandbytes)"),
        ),
    ] = "as-saved"
    engine: Annotated[
        Literal["auto", "longtalk", "llama.cpp"],
        Control(
            "Loading",
            "Engine for GGUF",
            "Automatic takes Longtalk's own for the files that it knows, and llama.cpp for the rest and for GPUs.",
            choices=("Automatic", "Longtalk", "llama.cpp"),
        ),
    ] = "auto"
    cache_type: Annotated[
        Literal[16, 8],
        Control(
            "Loading",
            "KV cache",
            "What the model keeps of the text that it has read. 8 bits halve the memory that a long chat takes.",
            choices=("16-bit", "8-bit"),
        ),
    ] = 16
    disk: Annotated[
        bool, Control("Loading", "Disk offload", "Uses the disk for the layers that do not fit. Very slow.")
    ] = False
    speculate: Annotated[
        bool,
        Control(
            "Speed",
            "Speculative decoding",
            "Checks several likely tokens in one step. The text is as good, only sooner.",
        ),
    ] = True
    draft_model: Annotated[
        str,
        Control(
            "Speed",
            "Draft model",
            "A much smaller model of the same family, or a Gemma 4 assistant, to guess tokens. Those on this computer "
            "are listed.",
            lines=1,
        ),
    ] = ""
    rope_freq_base: Annotated[
        float, Field(ge=0), Control("Rope", "RoPE base", "The base of the frequencies. 0 asks the model.")
    ] = 0
    alpha_value: Annotated[
        float,
        Field(ge=1, le=64),
        Control("Rope", "NTK alpha", "Stretches the context length by raising the base. 1 is off."),
    ] = 1
    compress_pos_emb: Annotated[
        float,
        Field(ge=1, le=64),
        Control("Rope", "Linear scaling", "For models tuned with compressed positions. 1 is off."),
    ] = 1
    loras: dict[str, Annotated[float, Field(ge=-MAX_LORA_WEIGHT, le=MAX_LORA_WEIGHT)]] = {}

    @property
    def rope(self) -> Rope:
        alpha, compression = (value if value > 1 else None for value in (self.alpha_value, self.compress_pos_emb))
        return Rope(self.rope_freq_base or None, alpha, compression)
