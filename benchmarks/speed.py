"""Reading and writing speed through HTTP, as a ratio to llama.cpp's server in the same run."""

import argparse
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx2
from tokenizers import Tokenizer

from .common import print_row, prose, spec_for

LONG_PROMPT_TOKENS = 2000
NEW_TOKENS = 48
# Neither side can end a count early.
COUNT = "\n" + ", ".join(map(str, range(1, 8))) + ","


@contextmanager
def serve(command: list[str], port_flag: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    with subprocess.Popen(
        [*command, port_flag, str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            url = f"http://127.0.0.1:{port}/v1/completions"
            while server.poll() is None:
                with suppress(httpx2.TransportError):
                    if httpx2.post(url, json={"prompt": "a", "max_tokens": 1}, timeout=None).is_success:
                        break
                time.sleep(0.5)
            yield url
        finally:
            server.terminate()


def timed(url: str, ids: list[int]) -> tuple[float, float]:
    """Tokens a second: read, and written."""
    body = {"prompt": ids, "max_tokens": NEW_TOKENS, "temperature": 0, "stream": True}
    started = time.perf_counter()
    with httpx2.stream("POST", url, json=body, timeout=None) as response:
        events = (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data: {"))
        arrivals = [time.perf_counter() for event in events if event["choices"][0]["text"]]
    return len(ids) / (arrivals[0] - started), (len(arrivals) - 1) / (arrivals[-1] - arrivals[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Further flags go to Longtalk.")
    parser.add_argument("model")
    parser.add_argument("gguf", help="the same model, for llama.cpp")
    parser.add_argument("--llama-server", default="llama-server", help="a build for this processor")
    parser.add_argument("--runs", type=int, default=3)
    options, flags = parser.parse_known_args()
    tokenizer = Tokenizer.from_file(str(Path(spec_for(options.model).location, "tokenizer.json")))
    text, count = tokenizer.encode(prose()).ids, tokenizer.encode(COUNT).ids

    results: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        ours = [sys.executable, "server.py", "--user-data-dir", folder, "--model", options.model, *flags]
        theirs = [options.llama_server, "--model", options.gguf, "--ctx-size", "4096"]
        urls = [stack.enter_context(serve(ours, "--listen-port")), stack.enter_context(serve(theirs, "--port"))]
        for run in range(options.runs):
            fresh = text[run * 5000 :]  # so that neither side has it cached
            for side, url in enumerate(urls):
                read, write_long = timed(url, fresh[: LONG_PROMPT_TOKENS - len(count)] + count)
                results["Read a 2,000-token prompt"][side].append(read)
                results["Write at 2,000 tokens of context"][side].append(write_long)
                results["Write with an empty context"][side].append(timed(url, count)[1])

    print_row("Tokens a second: median (range)", "Longtalk", "llama.cpp", "Ratio")
    for work, sides in results.items():
        cells = [f"{statistics.median(side):.1f} ({min(side):.1f} to {max(side):.1f})" for side in sides]
        print_row(work, *cells, f"{statistics.median(sides[0]) / statistics.median(sides[1]):.2f}")


if __name__ == "__main__":
    main()
