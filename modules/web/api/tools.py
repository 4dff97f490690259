"""OpenAI's forms of a tool and of a call."""

import json
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel

from ...contracts.errors import BadInput
from ...contracts.messages import Tool


class Function(BaseModel):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


class FunctionTool(BaseModel):
    type: Literal["function"] = "function"
    function: Function

    @property
    def tool(self) -> Tool:
        return Tool(self.function.name, self.function.description or "", self.function.parameters or {})


class NamedTool(BaseModel):
    function: Function


class FunctionCall(BaseModel):
    name: str
    arguments: Any = "{}"  # JSON as text, but some clients send the object

    @property
    def as_json(self) -> str:
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments, ensure_ascii=False)


def chosen_among(tools: Sequence[Tool], choice: Literal["required"] | NamedTool) -> list[Tool]:
    name = None if choice == "required" else choice.function.name
    if not (chosen := [tool for tool in tools if name in (None, tool.name)]):
        raise BadInput(f"tool_choice asks for {name or 'a tool'}, which is not among the tools; add it to them.")
    return chosen
