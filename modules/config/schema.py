"""Everything that settings.yaml holds."""

from typing import Annotated, Literal

from pydantic import Field

from .chat_settings import ChatSettings
from .controls import Control
from .model_settings import ModelSettings
from .sampler_settings import SamplerSettings

MAX_SEED = (1 << 32) - 2  # llama.cpp reads the next one as "random"
MODEL_PRESET = "Recommended by the model"


class Settings(ChatSettings, SamplerSettings):
    seed: Annotated[
        int,
        Field(ge=-1, le=MAX_SEED),
        Control("Samplers", "Seed", "The same seed repeats the same reply. -1 takes a new one each time."),
    ] = -1
    theme: Annotated[
        Literal["system", "light", "dark"],
        Control("Appearance", "Theme", "", choices=("Like the system", "Light", "Dark")),
    ] = "system"
    model_folders: Annotated[
        list[str], Control("Folders", "More model folders", "Models that other programs keep. One folder per line.")
    ] = []
    preset: str = "Balanced"  # the one that was last chosen; the values in force may have moved since
    extensions: list[str] = ["gallery"]
    models: dict[str, ModelSettings] = {}
