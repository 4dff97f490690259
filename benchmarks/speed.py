"""Speed through HTTP, as ratios to llama.cpp's server in the same run. Linux; SmolLM2-like models, or GGUF files."""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import httpx2
import torch

from modules.catalog.describe import describe
from modules.catalog.footprint import footprint_of
from modules.config.paths import Paths
from modules.contracts.models import NATIVE_GGUF

from . import pauses, quality
from .bandwidth import bytes_for_a_token, read_bandwidth
from .common import add_folder_option, print_row, spec_for
from .files import gguf_files, seven_b_like
from .servers import Program, Server, serve
from .work import FIRST_TOKEN, LONG_PROMPT_TOKENS, READ, WRITE_EMPTY, WRITE_HALF, WRITE_LONG, Figures, Work

RANDOM = "7B-like"
MODELS = ("HuggingFaceTB/SmolLM2-1.7B-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct", RANDOM)
PARTS = ("chat", "read", "rewrite", "16-bit", "crowd", "draft", "pauses", "transformers", "quality", "avx2")
OURS, DEFAULT, TUNED, TRANSFORMERS, NF4 = "Longtalk", "llama.cpp", "llama.cpp, tuned", "transformers", "bitsandbytes"
# llama.cpp's best flags for each kind of work. --cache-reuse is approximate, and does nothing with several slots.
BEST_FLAGS = {
    "chat": "-np 1 -fa off --cache-reuse 32",
    "read": "-np 1 -fa off",
    "rewrite": "-np 1 -fa off --spec-type ngram-simple",
    "crowd": "-np 8 -fa off --kv-unified",
}
IK = "ik_llama.cpp"
IK_FLAGS = "-np 1 -rtr"  # it repacks the weights as it loads
TRANSFORMERS_PATIENCE_SECONDS = 100
AVX2_ALONE = ("NUMBA_CPU_NAME=haswell", "NUMBA_CPU_FEATURES=+avx2,+fma,+f16c")

Task = Callable[[Server, int], Figures]


@dataclass(frozen=True)
class Setting:
    llama_cpp: Path
    folder: Path
    runs: int
    parts: Sequence[str]
    our_flags: Sequence[str]
    ik_server: Path | None = None


class Table:
    def __init__(self) -> None:
        self.rows: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self.peaks: dict[str, int] = {}
        self._bandwidths: list[float] = []  # between the runs, since a shared machine's comes and goes

    def measure(self, programs: Sequence[Program], tasks: Sequence[Task], runs: int, together: bool = True) -> None:
        """Programs that run `together` take turns, so that a slow minute falls on all of them."""
        for group in [programs] if together else [[program] for program in programs]:
            with ExitStack() as stack:
                servers = [stack.enter_context(serve(program)) for program in group]
                try:
                    for run, task, server in ((r, t, s) for r in range(runs) for t in tasks for s in servers):
                        for row, figures in task(server, run).items():
                            print(f"{row}, {server.program.name}:", *map("{:.2f}".format, figures), file=sys.stderr)
                            self.rows[row][server.program.name] += figures
                        self._bandwidths.append(read_bandwidth(torch.device("cpu")))
                except httpx2.ReadTimeout:
                    self.rows[READ][servers[0].program.name] = []
                if READ in self.rows:
                    self.peaks = {server.program.name: server.peak_bytes() for server in servers} | self.peaks

    def show(self, bytes_read: dict[str, int]) -> None:
        bandwidth = statistics.median(self._bandwidths)
        print(f"{torch.get_num_threads()} threads read memory at {bandwidth / 1e9:.0f} GB/s.\n")
        names = [
            name
            for name in (OURS, DEFAULT, TUNED, IK, TRANSFORMERS, NF4)
            if any(name in row for row in self.rows.values())
        ]
        print_row(
            "Tokens a second: median (range)", *names, "To its default", "To its best", "To ik", "Share of bandwidth"
        )
        print_row(*["---"] * (len(names) + 5))
        for row, figures in self.rows.items():
            typical = statistics.mean if row == FIRST_TOKEN else statistics.median
            cells = {
                name: _short(typical(runs)) + f" ({_short(min(runs))} to {_short(max(runs))})" * (len(runs) > 1)
                if runs
                else f"under {LONG_PROMPT_TOKENS / TRANSFORMERS_PATIENCE_SECONDS:.0f}"
                for name, runs in figures.items()
            }
            speeds = {
                name: typical(runs) ** (-1 if row.endswith("(seconds)") else 1)
                for name, runs in figures.items()
                if runs
            }
            ours, default = speeds[OURS], speeds[DEFAULT]
            ratios = (f"{ours / theirs:.2f}" for theirs in (default, max(default, speeds.get(TUNED, 0))))
            share = f"{ours * bytes_read[row] / bandwidth:.0%}" if row in bytes_read else ""
            print_row(
                row,
                *(cells.get(name, "") for name in names),
                *ratios,
                f"{ours / speeds[IK]:.2f}" if IK in speeds else "",
                share,
            )
        print_row("Peak memory (MB)", *(round(self.peaks.get(name, 0) / 1e6) or "" for name in names), "", "", "", "")


def compare(name: str, setting: Setting) -> None:
    is_random, stem = name == RANDOM, setting.folder / Path(name).name
    model = seven_b_like(Path(spec_for(MODELS[1]).location), stem) if is_random else Path(spec_for(name).location)
    half, quantized = gguf_files(model, stem, setting.llama_cpp / "llama-quantize")
    # Random weights neither chat nor copy, and have no quality to lose.
    parts = [part for part in setting.parts if not is_random or part in ("read", "16-bit")]
    theirs = partial(_llama_server, setting)

    def ours(*flags: object) -> Program:
        files = setting.folder / "gguf" if quantized in flags else setting.folder  # two servers cannot share them
        return _longtalk(files, model, "--draft-model", "none", *flags)

    def at_four_bits(part: str) -> list[Program]:
        return [ours(*setting.our_flags), theirs(DEFAULT, quantized), theirs(TUNED, quantized, BEST_FLAGS[part])]

    table, work = Table(), Work.for_folder(model)
    if "read" in parts:
        table.measure(at_four_bits("read"), [work.long_prompt, work.short_prompt], setting.runs)
    if "rewrite" in parts:
        table.measure(at_four_bits("rewrite"), [work.rewrite], setting.runs)
    if "16-bit" in parts:
        programs = [ours(), theirs(DEFAULT, half), theirs(TUNED, half, BEST_FLAGS["read"])]
        table.measure(programs, [partial(work.short_prompt, row=WRITE_HALF)], setting.runs)
    if "crowd" in parts:
        tasks: list[Task] = [partial(work.crowd, clients=4), partial(work.crowd, clients=8), work.interruptions]
        table.measure(at_four_bits("crowd"), tasks, setting.runs)
    if "draft" in parts and name != MODELS[1]:  # llama.cpp is faster without one
        drafted = ours(*setting.our_flags, "--draft-model", spec_for(MODELS[1]).location)
        table.measure([drafted, *at_four_bits("read")[1:]], [work.story], setting.runs)
    if "chat" in parts:
        table.measure(at_four_bits("chat"), [work.chat], runs=1, together=False)
    if "transformers" in parts and "read" in parts:
        server = [sys.executable, "-m", "benchmarks.transformers_server", model]
        programs = [
            Program(label, [*server, *flags, "--port"], patience_seconds=TRANSFORMERS_PATIENCE_SECONDS)
            for label, flags in ((TRANSFORMERS, []), (NF4, ["--nf4"]))
        ]
        table.measure(programs, [work.short_prompt, work.long_prompt], runs=1, together=False)

    print(f"\n{name}\n")
    bytes_read = _bytes_read_for_a_token(model)
    if table.rows:
        table.show(bytes_read)
    if "pauses" in parts:
        print()
        pauses.compare(["--model", model, "--cpu", *setting.our_flags])
    if "avx2" in parts:  # the llama.cpp that comes with Longtalk stops at AVX2
        narrowed = Program(OURS, ["env", *AVX2_ALONE, *ours(*setting.our_flags).command])
        (table := Table()).measure(
            [narrowed, replace(ours("--model", quantized, "--loader", "llama.cpp"), name=DEFAULT)],
            [work.long_prompt, work.short_prompt],
            setting.runs,
        )
        print("\nHeld to AVX2, beside xllamacpp\n")
        table.show(bytes_read)
    if "quality" in parts:
        print()
        quality.compare(str(model), [quantized], ["4-bit", "bnb-4-bit"], Paths(setting.folder).cache)


def compare_gguf(file: Path, setting: Setting) -> None:
    """One file on both engines. Ours writes without speculation, as llama.cpp does."""
    header = describe(file).gguf
    assert header
    files = setting.folder / "native-gguf"
    files.mkdir(exist_ok=True)
    own = {str(file): {"engine": "longtalk", "speculate": False}}
    (files / "settings.yaml").write_text(json.dumps({"models": own}), encoding="utf-8")
    tuned = _llama_server(setting, TUNED, file, BEST_FLAGS["read"])
    table, work = Table(), Work.for_gguf(describe(file).weights[0])
    programs = [_longtalk(files, file), _llama_server(setting, DEFAULT, file), tuned]
    if setting.ik_server and "attn_qkv_gate" not in " ".join(header.tensors):  # it cannot open those
        ik = _llama_server(setting, IK, file, IK_FLAGS)
        programs.append(replace(ik, command=[setting.ik_server, *ik.command[1:]]))
    table.measure(
        programs,
        [work.long_prompt, work.short_prompt],
        setting.runs,
    )
    print(f"\n{file.name}\n")
    model = footprint_of(replace(describe(file), loader=NATIVE_GGUF), "as-saved")
    contexts = {WRITE_EMPTY: 0, WRITE_LONG: LONG_PROMPT_TOKENS}
    table.show({row: int(bytes_for_a_token(model, header, tokens)) for row, tokens in contexts.items()})


def _longtalk(files: Path, model: Path, *flags: object) -> Program:
    start = [sys.executable, "server.py", "--user-data-dir", files, "--model", model, "--cpu"]
    return Program(OURS, [*start, *flags, "--listen-port"], fits_history=True)


def _llama_server(setting: Setting, name: str, file: Path, flags: str = "") -> Program:
    start = [setting.llama_cpp / "llama-server", "-m", file, "-c", 4096, "--threads", torch.get_num_threads()]
    return Program(name, [*start, *flags.split(), "--port"], rereads_every_turn=not flags)


def _short(figure: float) -> str:
    return f"{figure:.3g}" if figure < 100 else f"{figure:,.0f}"


def _bytes_read_for_a_token(model: Path) -> dict[str, int]:
    quantized, half = (footprint_of(describe(model), precision) for precision in ("4-bit", "as-saved"))
    cache = 2 * sum(quantized.cached_values) * LONG_PROMPT_TOKENS
    return {
        WRITE_EMPTY: quantized.weight_bytes,
        WRITE_LONG: quantized.weight_bytes + cache,
        WRITE_HALF: half.weight_bytes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_cpp", type=Path, help="the folder of a llama-server and llama-quantize built here")
    parser.add_argument("--models", nargs="+", default=MODELS, help="a GGUF file is run as it is, on both engines")
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--flags", default="--quantize 4", help="Longtalk's at 4 bits; a second --model wins")
    parser.add_argument("--ik", type=Path, help="a llama-server built from ik_llama.cpp, to run GGUF files on too")
    add_folder_option(parser)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    setting = Setting(options.llama_cpp, options.folder, options.runs, options.parts, options.flags.split(), options.ik)
    for name in options.models:
        if name.lower().endswith(".gguf"):
            compare_gguf(Path(name).absolute(), setting)
        else:
            compare(name, setting)


if __name__ == "__main__":
    main()
