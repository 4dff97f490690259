"""A model that vLLM or llama.cpp's server runs elsewhere, used with that server's own tokenizer."""

from ...contracts.errors import BadModel
from ...contracts.models import Backend, ModelSpec, Progress, Report, Tokenizer
from .json_client import JsonClient, Refused
from .llama_client import LlamaClient, context_tokens, served_template
from .vllm_client import VllmClient


def load(spec: ModelSpec, report: Report) -> tuple[Tokenizer, Backend]:
    report(Progress("Asking the server"))
    http = JsonClient(spec.location, spec.api_key)
    client: LlamaClient | VllmClient
    try:
        model = http.get("/v1/models")["data"][0]
        if model.get("max_model_len"):
            client = VllmClient(http, model)
        else:
            client = LlamaClient(http, context_tokens(http), f"llama.cpp at {http.address}", served_template(http))
    except (Refused, LookupError, TypeError) as error:
        raise BadModel(
            f"{http.address} is not a vLLM or llama.cpp server with a model ready ({error}); "
            "check the address, or wait for it."
        ) from error
    return client, client
