"""The names that text-generation-webui's scripts import most. Longtalk itself uses none of them."""

import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from ...config.flags import Flags
from ...config.paths import Paths
from ...config.store import SettingsStore
from ...contracts.aliases import offer_package
from ...conversation.characters import macros
from ...conversation.hooks import HookContext
from ...conversation.prompt.limits import limits_for
from ...runtime.models import Models
from .state import DEFAULT_PROMPT, State, state_of

# Scripts often import these and use them seldom, so they are refused when they are used.
REFUSED_ON_USE = {
    "chat": "redraw_html save_history load_character load_character_memoized generate_chat_reply_wrapper",
    "text_generation": "generate_reply generate_reply_HF generate_reply_custom",
    "ui": "create_refresh_button gather_interface_values",
    "ui_chat": "",
    "utils": "gradio",
    "html_generator": "get_image_cache chat_html_wrapper fix_newlines",
    "models": "load_model unload_model",
    "extensions": "apply_extensions",
}


class NotOffered(AttributeError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} belongs to text-generation-webui and cannot work in Longtalk; see docs/extensions.md")


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name in self.__dict__.get("_changing", ()):
            return self.__dict__["_changing"][name]()
        raise NotOffered(f"{self.__name__}.{name}")


class _Only:
    """An object with some of the attributes that scripts know."""

    def __init__(self, name: str, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _name=name)

    def __getattr__(self, name: str) -> Any:
        raise NotOffered(f"{vars(self).get('_name')}.{name}")


@dataclass(frozen=True)
class Facade:
    flags: Flags
    paths: Paths
    settings: SettingsStore
    models: Models

    def install(self) -> None:
        offered: dict[str, dict[str, Any]] = {
            "shared": self._shared(),
            "text_generation": {
                "encode": self.encode,
                "decode": self.decode,
                "get_encoded_length": lambda prompt: self.encode(prompt).shape[1],
                "get_max_prompt_length": self.get_max_prompt_length,
            },
            "chat": {
                "generate_chat_prompt": generate_chat_prompt,
                "replace_character_names": lambda text, name1, name2: macros.fill(text, char=name2, user=name1),
            },
            "logging_colors": {"logger": logging.getLogger(f"{__package__}.scripts")},
        }
        package = offer_package("modules")
        for name in {*offered, *REFUSED_ON_USE}:
            module = sys.modules[f"modules.{name}"] = _Module(f"modules.{name}")
            refused = {part: _refusal(f"modules.{name}.{part}") for part in REFUSED_ON_USE.get(name, "").split()}
            vars(module).update(refused | offered.get(name, {}))
            setattr(package, name, module)

    def encode(self, prompt: str, add_special_tokens: bool = True, add_bos_token: bool = True, **_: Any) -> Any:
        """A NumPy array [1, tokens], as that program gives for llama.cpp."""
        process = self.models.require().process
        start = 0 if add_special_tokens and add_bos_token else len(process.encode(""))
        return np.array([process.encode(str(prompt))[start:]], np.int64)

    def decode(self, output_ids: Any, skip_special_tokens: bool = True) -> str:
        return self.models.require().process.decode([int(token) for token in output_ids])

    def get_max_prompt_length(self, state: State) -> int:
        budget = limits_for(self.models.require(), self.settings.current).budget_tokens
        return int(min(budget, state["truncation_length"] - state["max_new_tokens"]))

    def _shared(self) -> dict[str, Any]:
        flags, paths = self.flags, self.paths
        arguments: dict[str, Any] = {"chat": True, "no_stream": False, "multi_user": False, "notebook": False}
        arguments |= vars(flags) | {"model_dir": str(paths.models), "lora_dir": str(paths.loras)}
        tokenizer = {"encode": lambda text, **how: self.encode(text, **how)[0].tolist(), "decode": self.decode}
        return {
            "args": _Only("shared.args", arguments),
            "tokenizer": _Only("shared.tokenizer", tokenizer),
            "user_data_dir": paths.root,
            "processing_message": "*Is typing...*",
            "stop_everything": False,
            "is_chat": lambda: True,
            "_changing": {
                "settings": lambda: state_of(HookContext(self.settings.current)) | self.settings.params,
                "model_name": lambda: model.name if (model := self.models.status.model) else "None",
            },
        }


def generate_chat_prompt(user_input: str, state: State, **options: Any) -> str:
    for option in ("also_return_rows", "impersonate"):
        if options.get(option):
            raise NotOffered(f"generate_chat_prompt({option}=True)")
    if DEFAULT_PROMPT not in state:
        raise NotOffered("generate_chat_prompt outside custom_generate_chat_prompt")
    history = options.get("history") or state["history"]
    return str(state[DEFAULT_PROMPT](user_input, state | {"history": history}))


def _refusal(name: str) -> Callable[..., Any]:
    def refuse(*_: Any, **__: Any) -> Any:
        raise NotOffered(name)

    return refuse
