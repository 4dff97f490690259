"""What became of one file, for people and for programs."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

Kind = Literal["character", "chat", "lorebook", "preset", "settings", "picture", "models", "error"]


class Outcome(StrEnum):
    IMPORTED = "Imported"
    KNOWN = "Already here"
    NOTHING = "Nothing to add"
    FAILED = "Not imported"


@dataclass(frozen=True)
class Result:
    path: Path
    kind: Kind
    outcome: Outcome
    summary: str
    facts: Mapping[str, Any] = field(default_factory=dict)  # what the file holds, whether or not that was new
    notes: tuple[str, ...] = ()
    character_id: str | None = None

    @classmethod
    def failure(cls, path: Path, cause: str) -> Result:
        return cls(path, "error", Outcome.FAILED, cause, {"file": str(path), "error": cause})

    @property
    def failed(self) -> bool:
        return self.outcome is Outcome.FAILED

    def as_json(self) -> dict[str, Any]:
        return {"kind": self.kind, **self.facts}


def imported_if(is_new: bool) -> Outcome:
    return Outcome.IMPORTED if is_new else Outcome.KNOWN


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or f'{one}s'}"


def tally(results: Iterable[Result]) -> str:
    numbers = Counter(result.outcome for result in results)
    return " ".join(f"{outcome}: {numbers[outcome]:,}." for outcome in Outcome if numbers[outcome])
