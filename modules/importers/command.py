"""`--import`: a line for each file."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from .importer import Importer
from .results import Result, tally


def run_import(paths: Sequence[Path], importer: Importer, as_json: bool) -> int:
    """Return the exit status. With `as_json`, standard output has nothing but JSON, and words go to standard error."""
    results = []
    for result in importer.run([Path(path).expanduser() for path in paths]):
        results.append(result)
        if as_json:
            print(json.dumps(result.as_json()), flush=True)
        if result.failed or result.notes or not as_json:
            print(_in_words(result), file=sys.stderr if as_json or result.failed else sys.stdout, flush=True)
    if len(results) > 1 and not as_json:
        print(tally(results))
    return int(any(result.failed for result in results))


def _in_words(result: Result) -> str:
    outcome = result.outcome if result.failed else f"{result.outcome} ({result.kind})"
    lines = [f"{result.path}: {outcome}: {result.summary}", *(f"    {note}" for note in result.notes)]
    # A card's name must not be able to send commands to the terminal.
    return "\n".join("".join(char if char.isprintable() else " " for char in line) for line in lines)
