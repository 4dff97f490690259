"""The official client, a real server and a real model."""

import openai
import pydantic
import pytest

from tests.support.servers import running

FRANCE = [{"role": "user", "content": "What is the capital of France?"}]
FORCING = """
params = {"token": -1}

def logits_processor_modifier(processors, input_ids):
    def force(ids, scores):
        scores[0, params["token"]] += 1000
        return scores
    if input_ids[0, 0] == params["token"]:
        processors.append(force)
"""


class Place(pydantic.BaseModel):
    city: str = pydantic.Field(max_length=20)
    is_capital: bool


class Trip(pydantic.BaseModel):
    to: Place


def test_the_openai_package_on_the_api_port(tmp_path, smol, install):
    install("forcing", FORCING.replace("-1", "100"))
    flags = ["--model", smol, "--nowebui", "--api-port", "0", "--api-key", "k", "--extensions", "forcing"]
    with (
        running(tmp_path, *flags) as program,
        openai.OpenAI(base_url=f"{program.url}/v1", api_key="k", timeout=300) as client,
    ):
        ask = {"model": "gpt-4o", "messages": FRANCE, "temperature": 0, "max_tokens": 60}
        assert "Paris" in client.chat.completions.parse(**ask, response_format=Place).choices[0].message.parsed.city

        with client.chat.completions.stream(
            **ask, tools=[openai.pydantic_function_tool(Trip)], tool_choice="required"
        ) as stream:
            (call,) = stream.get_final_completion().choices[0].message.tool_calls
        assert isinstance(call.function.parsed_arguments.to, Place)

        with pytest.raises(openai.BadRequestError, match="schema"):
            client.chat.completions.create(**ask, extra_body={"json_schema": {"type": "nothing"}})
        ended = client.post("/internal/chat-prompt", body=ask, cast_to=object)["prompt"] + "Paris."
        scored = client.completions.create(
            model="", prompt=ended, max_tokens=1, echo=True, logprobs=1, logit_bias={"2": 100}
        )
        assert scored.choices[0].logprobs.tokens[-2:] == [".", ""]  # scorers leave out the last entry
        forced = client.completions.create(model="", prompt=[100], max_tokens=3, echo=True).choices[0].text
        assert forced == forced[: len(forced) // 4] * 4
