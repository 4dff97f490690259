"""Measurements against peers. docs/performance.md has the commands and the results."""

import sys

# As in the worker, or bitsandbytes would ask the hub for code.
sys.modules["kernels"] = None  # type: ignore[assignment]
