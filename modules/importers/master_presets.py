"""SillyTavern's files that hold a prompt as well as samplers: chat completion presets, and master exports."""

from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from ..conversation.characters.formats.fields import Fields
from .left_behind import left_behind
from .presets import Preset, is_preset, read_preset
from .settings import ImportedSettings, read_settings


@dataclass(frozen=True)
class MasterPreset:
    """A preset of Longtalk's is samplers alone, so the prompt and the sizes are settings."""

    preset: Preset | None
    settings: ImportedSettings


def is_master_preset(document: Any) -> bool:
    if not isinstance(document, dict) or "power_user" in document:
        return False
    is_master_export = isinstance(document.get("sysprompt"), dict) or isinstance(document.get("preset"), dict)
    return is_master_export or bool(document.keys() & {"prompt_order", "openai_max_context", "main_prompt"})


def read_master_preset(document: dict[str, Any], reply_tokens: int) -> MasterPreset:
    file = Fields(document, "The preset")
    samplers = file.part("preset") if isinstance(document.get("preset"), dict) else file
    system = file.part("sysprompt")
    before, after = _prompts_around_the_chat(file)
    prompt = "\n\n".join(filter(None, [system.text("content"), file.text("main_prompt"), *before]))
    theirs = {
        "custom_system_message": prompt,
        "truncation_length": samplers.take("openai_max_context", "max_length"),
        "max_new_tokens": samplers.take("openai_max_tokens", "genamt"),
    }
    settings = read_settings(theirs, reply_tokens)
    preset = read_preset(samplers.rest) if is_preset(samplers.rest) else None
    unread = system.unread() + ([] if preset and samplers is file else file.unread())
    notes = (*settings.notes, *left_behind(after, "These prompts stayed behind"), *left_behind(unread))
    return MasterPreset(preset, replace(settings, notes=notes))


def _prompts_around_the_chat(file: Fields) -> tuple[list[str], list[str]]:
    """The texts of the prompts that are switched on and come before the chat, and the names of all others."""
    listed = (Fields(prompt, "A prompt") for prompt in file.items("prompts"))
    prompts = {prompt.text("identifier"): (prompt.text("name"), prompt.text("content").strip()) for prompt in listed}
    order = list(prompts)
    for saved in file.items("prompt_order")[-1:]:  # the one that is in use comes last
        steps = (Fields(step, "The prompts' order") for step in Fields(saved, "The prompts' order").items("order"))
        order = [step.text("identifier") for step in steps if step.flag("enabled", default=True)]
    before = [prompts.pop(key)[1] for key in takewhile(lambda key: key != "chatHistory", order) if key in prompts]
    return before, [name or key for key, (name, text) in prompts.items() if text]
