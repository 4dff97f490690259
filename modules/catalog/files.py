"""Which of a folder's files are the model. WeightNames alone decide, so it works before a download too."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

WEIGHT_SUFFIXES = (".safetensors", ".pt", ".bin", ".pth")
SHARD = re.compile(r"-(?P<number>\d+)-of-(?P<count>\d+)(?=\.\w+$)")
STANDARD = re.compile(r"(pytorch_)?model(\.safetensors)?(-\d+-of-\d+)?\.\w+")
NOT_A_MODEL = re.compile(
    r"adapter_model|training_args|optimizer|scheduler|rng_state|reference\.|mmproj|imatrix|\.|.*ggml.*\.bin"
)
# The usual balance of size and quality comes first.
GGUF_PREFERENCE = ("q4_k_m", "q4_k", "q4_0", "iq4", "q5_k_m", "q5", "q6", "q8", "q3", "q2")


def weight_sets(names: Collection[str]) -> list[list[str]]:
    """Each copy of the weights that `names` holds any part of, as all of its files: whole ones and the best first."""
    candidates = [name for name in names if name.endswith(WEIGHT_SUFFIXES) and _is_model(name)]
    sets = {tuple(shards_of(name)) for name in candidates}
    return [list(files) for files in sorted(sets, key=lambda files: (not set(files) <= set(names), _rank(files[0])))]


def gguf_sets(names: Collection[str]) -> list[list[str]]:
    def rank(files: tuple[str, ...]) -> tuple[int, str]:
        kinds = (index for index, kind in enumerate(GGUF_PREFERENCE) if kind in files[0].lower())
        return next(kinds, len(GGUF_PREFERENCE)), files[0]

    sets = {tuple(shards_of(name)) for name in names if name.lower().endswith(".gguf") and _is_model(name)}
    return [list(files) for files in sorted(sets, key=rank)]


def shards_of(name: str) -> list[str]:
    """`x-00002-of-00003.bin` is one of three files; any other name stands alone."""
    found = SHARD.search(name)
    if not found or not 0 < int(found["count"]) < 10_000:
        return [name]
    start, end = found.span("number")
    # A few publishers count from zero, and then the last number is the count itself.
    numbers = range(min(1, int(found["number"])), int(found["count"]) + 1)
    return [f"{name[:start]}{number:0{end - start}}{name[end:]}" for number in numbers]


def _is_model(name: str) -> bool:
    return not NOT_A_MODEL.match(PurePosixPath(name).name)


def _rank(name: str) -> tuple[bool, int, str]:
    return not STANDARD.fullmatch(name), WEIGHT_SUFFIXES.index(PurePosixPath(name).suffix), name
