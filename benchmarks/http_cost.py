"""What the server and HTTP add to the engine's own time for the same reply."""

import argparse
import statistics
import sys
import threading
import time

from modules.config.paths import Paths
from modules.contracts.generation import Request
from modules.contracts.sampling import Sampling
from modules.loaders.checkpoints import hf

from .common import add_folder_option, print_row, spec_for
from .servers import Program, serve

NEW_TOKENS = 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--runs", type=int, default=15)
    add_folder_option(parser)
    options = parser.parse_args()
    spec = spec_for(options.model, precision="4-bit", cache_folder=Paths(options.folder).cache)
    tokenizer, engine = hf.load(spec, lambda progress: None)
    start = [sys.executable, "server.py", "--user-data-dir", options.folder, "--model", spec.location]
    pairs = []
    with serve(Program("Longtalk", [*start, "--quantize", "4", "--cpu", "--listen-port"])) as server:
        for run in range(options.runs):
            ids = tokenizer.encode(f"Story {run}. Once upon a time")
            started = time.perf_counter()
            list(
                engine.generate(
                    Request(ids, NEW_TOKENS, Sampling(temperature=0, ban_eos_token=True)), threading.Event()
                )
            )
            direct = time.perf_counter() - started
            time.sleep(0.1)  # until this process's threads have stopped spinning
            started = time.perf_counter()
            server.ask("completions", prompt=ids, max_tokens=NEW_TOKENS, temperature=0, ignore_eos=True)
            pairs.append((direct, time.perf_counter() - started))
            time.sleep(0.1)
    low, median, high = statistics.quantiles([streamed / direct - 1 for direct, streamed in pairs])
    seconds = statistics.median(direct for direct, _ in pairs)
    print_row(
        options.model,
        f"{seconds:.2f} s in the engine",
        f"{median:+.1%} through HTTP (quartiles {low:+.1%}, {high:+.1%})",
    )


if __name__ == "__main__":
    main()
