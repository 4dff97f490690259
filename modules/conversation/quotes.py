"""Finds the lines of recalled text that quote a message, though an extension has cut it up and filled in names."""

import re
from collections.abc import Collection, Iterator, Sequence

# Chinese and Japanese have no spaces, so each of their characters counts as a word, as each emoji does.
_WORD = re.compile(r"[^\W\u2e80-\U0010ffff]+|[\u2e80-\U0010ffff]")
_SPEAKER = re.compile(r"^- (.{1,80}?: )?")
_LONGEST_NGRAM = 3

Ngram = tuple[str, ...]


def without_quotes(recalled: Sequence[str], texts: Collection[str]) -> list[str]:
    """A line goes if half of its n-grams are in `texts`: better one too many than one too few."""
    ngrams_of = {line: _ngrams_of_line(line) for line in {line for each in recalled for line in _passages(each)}}
    wanted = set[Ngram]().union(*ngrams_of.values())
    found: set[Ngram] = set()
    for words in map(_words, texts if wanted else ()):
        for size in range(1, _LONGEST_NGRAM + 1):
            found |= wanted.intersection(_ngrams(words, size))
    quotes = {line for line, ngrams in ngrams_of.items() if ngrams and 2 * len(ngrams & found) >= len(ngrams)}

    def rest_of(each: str) -> str:
        if quotes.isdisjoint(_passages(each)):
            return each
        kept = [line for line in each.split("\n") if line not in quotes]
        return "\n".join(kept) if any(line.startswith("- ") for line in kept) else ""

    return [*map(rest_of, recalled)]


def _passages(recalled: str) -> list[str]:
    """The first line is a heading."""
    return recalled.split("\n")[1:]


def _ngrams_of_line(line: str) -> set[Ngram]:
    """A short line has short ones, or one name that was filled in would spoil them all."""
    words = _words(_SPEAKER.sub("", line))
    return set(_ngrams(words, min(_LONGEST_NGRAM, 1 + len(words) // 5)))


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _ngrams(words: Sequence[str], size: int) -> Iterator[Ngram]:
    return zip(*(words[start:] for start in range(size)), strict=False)
