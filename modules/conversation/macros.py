"""The placeholders in a card's text. Card text is never run as a template: anything else stays as written."""

import re

_MACRO = re.compile(
    r"""
      (?P<char>     \{\{\s*(?:char|bot)\s*\}\} | <(?:bot|char)> )
    | (?P<user>     \{\{\s*user\s*\}\} | <user> )
    | (?P<original> \{\{\s*original\s*\}\} )
    | (?P<newline>  \{\{newline\}\} )
    | (?P<unseen>   \{\{(?://|comment:|hidden_key:)[^{}]*\}\} | \{\{(?:trim|noop)\}\} )
    """,
    re.IGNORECASE | re.VERBOSE,
)
_EXAMPLE_BREAK = re.compile(r"<START>|^END_OF_DIALOG", re.IGNORECASE | re.MULTILINE)


def fill(text: str, *, char: str, user: str, original: str = "") -> str:
    """`original` is the user's own system prompt, which a card's may quote. What is filled in is not filled again."""
    values = {"char": char, "user": user, "original": original, "newline": "\n", "unseen": ""}
    return _MACRO.sub(lambda macro: values[str(macro.lastgroup)], text.replace("\r\n", "\n"))


def example_blocks(dialogue: str) -> list[str]:
    """Each example conversation, which stays in a prompt or leaves it whole."""
    return [block.strip() for block in _EXAMPLE_BREAK.split(dialogue) if block.strip()]
