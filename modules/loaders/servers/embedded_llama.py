"""llama-server for those who have none: xllamacpp's copy, as a program of its own.

It takes llama-server's options as one JSON argument, and ends when its standard input closes.
"""

import json
import os
import sys

import xllamacpp


def main() -> None:
    options = json.loads(sys.argv[1])
    params = xllamacpp.CommonParams()
    params.model.path = options["model"]
    params.hostnames, params.port = [options["host"]], options["port"]
    params.api_keys = [os.environ["LLAMA_API_KEY"]]
    params.n_ctx, params.n_batch = options["ctx-size"], options["batch-size"]
    params.n_parallel, params.cache_ram_mib = options["parallel"], options["cache-ram"]
    params.n_ctx_checkpoints, params.kv_unified = options["ctx-checkpoints"], True
    params.n_gpu_layers = options.get("gpu-layers", params.n_gpu_layers)
    params.rope_freq_base = options.get("rope-freq-base", params.rope_freq_base)
    params.rope_freq_scale = options.get("rope-freq-scale", params.rope_freq_scale)
    if "threads" in options:
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = options["threads"]
    if "cache-type-k" in options:
        params.cache_type_k = params.cache_type_v = xllamacpp.ggml_type.GGML_TYPE_Q8_0
    params.chat_template = options["chat-template"]
    params.use_jinja, params.ui, params.endpoint_slots = True, False, False

    _server = xllamacpp.Server(params)  # serves for as long as it is referred to
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    main()
