"""JSON and server-sent events to and from another program that runs the model."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ipaddress import ip_address
from typing import Any

import httpx2

from ...contracts.errors import BadInput, BadModel
from ...contracts.generation import Request
from ...contracts.models import TEMPLATE_SECONDS, Adapter

# The prefill of a long prompt on a slow machine is silent for minutes.
STREAM_SECONDS, CONNECT_SECONDS = 900, 10


class Refused(BadModel):
    """The server answered, but with an error."""


class JsonClient:
    def __init__(self, address: str, api_key: str | None) -> None:
        self.address = address.rstrip("/").removesuffix("/v1")
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        # A proxy from the environment is for the internet, and must not be shown local chats.
        use_proxy = not _is_local(httpx2.URL(address).host)
        self._client = httpx2.Client(base_url=self.address, headers=headers, trust_env=use_proxy)

    def get(self, path: str) -> Any:
        with self._request("GET", path, None) as response:
            return json.loads(response.read())

    def post(self, path: str, **body: Any) -> Any:
        with self._request("POST", path, body) as response:
            return json.loads(response.read())

    def events(self, path: str, **body: Any) -> Iterator[Any]:
        """Dropping the iterator closes the connection, which is how these servers are told to stop."""
        with self._request("POST", path, body, STREAM_SECONDS) as response:
            pending = b""
            for chunk in response.iter_bytes():  # iter_lines would also split at a U+2028 in the text
                *lines, pending = (pending + chunk).split(b"\n")
                for line in lines:
                    if line.startswith(b"data: {"):
                        event = json.loads(line.removeprefix(b"data: "))
                        if "error" in event:
                            raise self._refused(event)
                        yield event

    def lost(self) -> BadModel:
        return BadModel(
            f"The model's server at {self.address} does not answer; check that it is running, then load it again."
        )

    @contextmanager
    def _request(
        self, method: str, path: str, body: dict[str, Any] | None, seconds: float = TEMPLATE_SECONDS
    ) -> Iterator[httpx2.Response]:
        timeout = httpx2.Timeout(seconds, connect=CONNECT_SECONDS)
        try:
            with self._client.stream(method, path, json=body, timeout=timeout) as response:
                if response.status_code in (401, 403):
                    raise BadModel(f"The server at {self.address} wants a key; start Longtalk with --remote-api-key.")
                if not response.is_success:
                    raise self._refused(json.loads(response.read()))
                yield response
        except httpx2.TransportError as error:
            raise self.lost() from error
        except json.JSONDecodeError as error:
            raise BadModel(
                f"{self.address} is neither a vLLM nor a llama.cpp server; check the address and the port."
            ) from error

    def _refused(self, body: Any) -> Refused:
        error = body.get("error", body) if isinstance(body, dict) else body
        return Refused(f"The model's server said: {error.get('message', error) if isinstance(error, dict) else error}")


def _is_local(host: str) -> bool:
    try:
        return ip_address(host).is_private
    except ValueError:
        return host == "localhost"


def refuse_adapters(adapters: Sequence[Adapter]) -> None:
    if adapters:
        raise BadModel(
            f"The LoRA {adapters[0].name} cannot be added to a model on llama.cpp or vLLM; use a 16-bit or GPTQ copy."
        )


def refuse_scoring(request: Request) -> None:
    if request.score_prompt:
        raise BadInput("Models on llama.cpp or vLLM cannot score a prompt; leave out echo or logprobs.")
