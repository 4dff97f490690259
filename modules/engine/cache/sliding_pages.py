"""Sliding layers have room for only some of the cache's pages. Those that were longest out of sight make way."""

import numpy as np
from numpy.typing import NDArray

from ...kernels.kv_format import PAGE_TOKENS
from .prefix_cache import pages_for

NOWHERE = -1


class SlidingPages:
    def __init__(self, window_tokens: int) -> None:
        self._window_tokens = window_tokens
        self._places = np.empty(0, np.int32)  # for each page of the cache
        self._last_seen = np.empty(0, np.int64)  # for each place; 0 if it is free
        self._clock, self._length = 0, 0

    def reserve(self, past: int, length: int) -> NDArray[np.int32]:
        """Finds places for the tokens from `past` to `length`, and returns the block table."""
        if self._window_tokens:
            self._note_seen(past)
            for page in range(past // PAGE_TOKENS, pages_for(length)):
                if self._places[page] != NOWHERE:
                    self._last_seen[self._places[page]] = self._clock
                else:
                    self._place(page)
            self._length = length
        return self._places

    def rewind(self, length: int) -> int:
        """The most tokens, up to `length`, whose whole window is still held."""
        while len(missing := np.flatnonzero(self._in_sight(length) == NOWHERE)):
            length = int(self._first_in_sight(length) + missing[0]) * PAGE_TOKENS
        self._length = length
        self._note_seen(length)
        return length

    def copy(self, source: int, target: int) -> tuple[int, int] | None:
        """Mostly the page only changes its name. Returns the places to copy between, if it is needed under both."""
        self._free(target)
        if (place := int(self._places[source])) == NOWHERE:
            return None
        if source == self._length // PAGE_TOKENS and self._length % PAGE_TOKENS:
            self._last_seen[place] = self._clock = self._clock + 1
            return place, self._place(target)
        self._places[source], self._places[target] = NOWHERE, place
        return None

    def shrink_to(self, pages: int, places: int) -> int:
        """Returns how many of the first places hold anything."""
        for page in range(pages, len(self._places)):
            self._free(page)
        self._places[self._places >= places] = NOWHERE
        self._places, self._last_seen = self._places[:pages], self._last_seen[:places]
        return int(self._places.max(initial=NOWHERE)) + 1

    def grow_to(self, pages: int, places: int) -> None:
        self._places = np.pad(self._places, (0, pages - len(self._places)), constant_values=NOWHERE)
        self._last_seen = np.pad(self._last_seen, (0, places - len(self._last_seen)))

    def _first_in_sight(self, length: int) -> int:
        return max(0, length - self._window_tokens) // PAGE_TOKENS

    def _in_sight(self, length: int) -> NDArray[np.int32]:
        return self._places[self._first_in_sight(length) : pages_for(length) if self._window_tokens else 0]

    def _note_seen(self, length: int) -> None:
        self._clock += 1
        self._last_seen[self._in_sight(length)] = self._clock

    def _place(self, page: int) -> int:
        place = int(self._last_seen.argmin())
        self._places[self._places == place] = NOWHERE
        self._places[page], self._last_seen[place] = place, self._clock
        return place

    def _free(self, page: int) -> None:
        if self._places[page] != NOWHERE:
            self._last_seen[self._places[page]], self._places[page] = 0, NOWHERE
