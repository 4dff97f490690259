"""Refuses a JSON schema that would overflow the stack of a grammar's compiler, all of which recurse."""

from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import Any
from urllib.parse import unquote

from ...contracts.errors import BadInput

# From 128 levels on, llguidance cannot read a schema and llama.cpp may ignore it without a word.
MAX_DEPTH = 120

Schema = dict[str, Any]


def check_depth(schema: Schema) -> None:
    """A `$ref` counts as what it stands for, except where a schema refers back to itself."""
    named = dict(_named_parts(schema))
    heights: dict[int, int] = {}

    def height(node: Any, depth: int) -> int:
        if depth + heights.get(id(node), 0) > MAX_DEPTH:
            raise BadInput(f"The JSON schema has more than {MAX_DEPTH} levels, with its $refs written out; flatten it.")
        if id(node) not in heights and (parts := _parts_of(node)):
            heights[id(node)] = 0
            if isinstance(node, dict) and isinstance(reference := node.get("$ref"), str):
                parts.append(_target_of(reference, schema, named))
            heights[id(node)] = 1 + max(height(part, depth + 1) for part in parts)
        return heights.get(id(node), 0)

    height(schema, 0)


def _parts_of(node: Any) -> list[Any]:
    return list(node.values() if isinstance(node, dict) else node if isinstance(node, list) else ())


def _named_parts(schema: Schema) -> Iterator[tuple[str, Schema]]:
    unseen: list[Any] = [schema]
    while unseen:
        unseen += _parts_of(node := unseen.pop())
        if isinstance(node, dict):
            yield from ((name, node) for key in ("$id", "$anchor") if isinstance(name := node.get(key), str))


def _target_of(reference: str, schema: Schema, named: dict[str, Schema]) -> Any:
    """None if there is none, which is for the compiler to say."""
    address, _, fragment = reference.partition("#")
    if fragment and not fragment.startswith("/"):
        return named.get(fragment)
    keys = (key.replace("~1", "/").replace("~0", "~") for key in unquote(fragment).split("/")[1:])
    with suppress(LookupError, TypeError, ValueError):
        return reduce(_child, keys, named.get(address, schema))
    return None


def _child(node: Any, key: str) -> Any:
    return node[int(key) if isinstance(node, list) else key]
