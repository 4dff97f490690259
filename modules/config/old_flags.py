"""text-generation-webui's flags that mean nothing here. Each is accepted, so that a saved line still starts."""

import argparse

# By the reason that is given. A flag that ends in = takes one or more values.
NOT_NEEDED = {
    "Longtalk opens on the chat, and has a Notebook tab": "--chat --cai-chat --notebook --chat-buttons",
    "replies always stream, at no cost": "--no-stream --api-streaming-port=",
    "layers are always placed for you": "--auto-devices --tensor-split= --tensor_split= --gpu-split= --autosplit "
    "--cpu-moe --fit-target= --disk-cache-dir=",
    "the model's own files say so": "--model_type= --groupsize= --desc_act --checkpoint= --gptq-model-type=",
    "memory is planned before loading; to use less, lower the maximum prompt size": "--no-cache --streaming-llm "
    "--mlock --no-mmap --n_batch= --batch-size= --flexgen --deepspeed",
    "the fastest kernels that work here are chosen for you": "--xformers --sdp-attention --flash-attn --triton "
    "--use_flash_attention_2 --no_flash_attn --autogptq --gptq-for-llama --monkey-patch --quant_attn --fused_mlp "
    "--warmup_autotune --no_inject_fused_attention --no_inject_fused_mlp --no_use_cuda_fp16 --tensorcores --numa "
    "--threads-batch= --extra-flags=",
    "the number format suits each device by itself": "--bf16 --compute_dtype= --quant_type= --use_double_quant",
    "models here read only text": "--mmproj= --multimodal-pipeline=",
    "everyone who can log in shares the same chats, and they are saved": "--multi-user",
}
# What its loaders' names begin with, and which of ours do the same work.
LOADERS = {
    ("transformers", "hf", "huggingface"): ("hf", "bnb", "gptq"),
    ("autogptq", "autoawq", "gptq", "exllama"): ("gptq",),
    ("llama.cpp", "llamacpp", "llama-cpp", "ctransformers", "gguf"): ("gguf",),
    ("bnb",): ("bnb",),
    ("native-gguf",): ("native-gguf",),
}


class _NotNeeded(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, values: object, flag: str | None = None
    ) -> None:
        namespace.notices = (*getattr(namespace, "notices", ()), f"{flag} is not needed: {self.const}.")


def accept_old_flags(parser: argparse.ArgumentParser) -> None:
    for reason, flags in NOT_NEEDED.items():
        for flag in flags.split():
            count = "+" if flag.endswith("=") else 0
            parser.add_argument(flag.rstrip("="), action=_NotNeeded, nargs=count, const=reason, help=argparse.SUPPRESS)


def loaders_meant_by(name: str) -> tuple[str, ...]:
    return next((ours for starts, ours in LOADERS.items() if name.lower().startswith(starts)), ())
