"""Turns lists of texts into unit vectors, as a program of its own. Its argument is a sentence-transformers model."""

import json
import os
import pickle
import signal
import sys
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer
from transformers.utils.hub import cached_file

MAX_TOKENS = 256


def load(name: str, **where: Any) -> tuple[Any, Any, str | None]:
    """The tokenizer, the model, and the file that says how its states become one vector."""
    pooling = cached_file(name, "1_Pooling/config.json", _raise_exceptions_for_missing_entries=False, **where)
    model = AutoModel.from_pretrained(name, dtype=torch.float32, **where)
    return AutoTokenizer.from_pretrained(name, **where), model, pooling


def main(name: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends when its input does
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    torch.set_num_threads(1)  # the others are the chat model's
    try:
        try:
            tokenizer, model, pooling = load(name, local_files_only=True)
        except OSError, ValueError:  # the hub is asked only for a model that is not here
            tokenizer, model, pooling = load(name)
    except Exception as error:  # the hub's client, its transport and the readers of weights each have their own
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        pickle.dump(reason if Path(name).is_dir() else f"it could not be downloaded or read: {reason}", answers)
        return answers.flush()
    takes_first_token = pooling and json.loads(Path(pooling).read_bytes()).get("pooling_mode_cls_token")

    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        batch = tokenizer(
            pickle.load(sys.stdin.buffer), padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt"
        )
        with torch.inference_mode():
            states = model(**batch).last_hidden_state
        vectors = states[:, 0] if takes_first_token else (states * batch["attention_mask"][..., None]).sum(1)
        pickle.dump(torch.nn.functional.normalize(vectors).numpy(), answers)
        answers.flush()
    return None


if __name__ == "__main__":
    main(sys.argv[1])
