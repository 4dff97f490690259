"""The block in which some models think before they answer. It is stored in the reply's text, tags and all."""

from dataclasses import dataclass

CLOSING_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
}


@dataclass(frozen=True)
class ParsedReply:
    reasoning: str
    answer: str


def parse(reply: str) -> ParsedReply:
    """A block that is never closed runs to the end."""
    if not (tag := _opening_tag(reply)):
        return ParsedReply("", reply)
    reasoning, _, answer = reply.lstrip().removeprefix(tag).partition(CLOSING_TAGS[tag])
    return ParsedReply(reasoning.strip(), answer.lstrip())


def parse_partial(unfinished: str) -> ParsedReply:
    """Without the end of the text, where that may turn out to be the beginning of a tag."""
    tag = _opening_tag(unfinished)
    if not tag:
        return ParsedReply("", "" if any(tag.startswith(unfinished.lstrip()) for tag in CLOSING_TAGS) else unfinished)
    closing = CLOSING_TAGS[tag]
    return parse(unfinished if closing in unfinished else without_start_of(closing, unfinished))


def without_start_of(tag: str, text: str) -> str:
    doubtful = next((size for size in range(len(tag), 0, -1) if text.endswith(tag[:size])), 0)
    return text[: len(text) - doubtful]


def left_open(prompt: str) -> str:
    """The tag with which `prompt` has already begun the model's reasoning, if it has."""
    return next((tag for tag in CLOSING_TAGS if prompt.rstrip().endswith(tag)), "")


def after_open_tag(reply: str, tag: str) -> str:
    """`reply` as it reads after a prompt that has left `tag` open."""
    if not tag:
        return reply
    if _opening_tag(reply) == tag:
        return reply.lstrip().removeprefix(tag).lstrip("\n")
    return f"{CLOSING_TAGS[tag]}\n\n{reply}"


def _opening_tag(reply: str) -> str | None:
    return next((tag for tag in CLOSING_TAGS if reply.lstrip().startswith(tag)), None)
