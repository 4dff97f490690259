"""The ways in which people write down a model on the hub."""

import re
from dataclasses import dataclass
from typing import Self
from urllib.parse import unquote

from .files import WEIGHT_SUFFIXES

_REPOSITORY = r"(?P<repository>\w[\w.-]*/\w[\w.-]*)"
_FORMS = (
    rf"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/{_REPOSITORY}"
    r"(?:/(?:tree|blob|resolve)/(?P<branch>[^/?#]+)(?:/(?P<file>[^?#]+))?)?/?(?:[?#].*)?",
    rf"{_REPOSITORY}(?:[:@](?P<branch>[\w.-]+))?(?:/(?P<file>.+\.(?:gguf|safetensors|pth?|bin)))?",
)


@dataclass(frozen=True)
class HubSource:
    repository: str
    branch: str = "main"
    file: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """`owner/name`, `owner/name:branch`, `owner/name/file.gguf`, or the address of any of these."""
        for form in _FORMS:
            if found := re.fullmatch(form, text, re.ASCII):
                file = unquote(found["file"] or "")
                return cls(
                    found["repository"],
                    unquote(found["branch"] or "main"),
                    file if file.endswith((".gguf", *WEIGHT_SUFFIXES)) else None,
                )
        return None

    @property
    def folder_name(self) -> str:
        """Windows has no colons in names."""
        return self.repository if self.branch == "main" else f"{self.repository}@{self.branch.replace('/', '-')}"

    @property
    def name(self) -> str:
        return f"{self.folder_name}/{self.file}" if self.file else self.folder_name


def is_remote_server(text: str) -> bool:
    return text.startswith(("http://", "https://")) and not re.match(r"https?://(www\.)?(huggingface|hf)\.co/", text)
