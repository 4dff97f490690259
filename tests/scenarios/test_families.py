"""Today's families from end to end: real workers, on llama.cpp and on our engine, through the openai package."""

import json

import openai
import pytest

from modules.runtime.process import WorkerProcess
from tests.support.families import REPLIES, save_family
from tests.support.scripted import say
from tests.support.servers import serving
from tests.support.templates import WEATHER

TOOLS = [{"type": "function", "function": vars(WEATHER)}]


def essence(choice):
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls or ()]
    return [getattr(choice.message, "reasoning_content", ""), choice.message.content or "", calls]


@pytest.mark.parametrize(("kind", "flags"), [("gguf", ["--loader", "llama.cpp"]), ("gguf", []), ("folder", [])])
def test_reasoning_and_calls_come_out_right_whole_and_streamed(start_app, tmp_path, kind, flags):
    with start_app(*flags, load=False, launch=WorkerProcess) as app, serving(app, with_page=False) as url:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)
        for name, (_, *expected) in REPLIES.items():
            request = {
                "model": save_family(tmp_path / "models", name, kind),
                "temperature": 0,
                "reasoning_effort": "high",
            }
            request |= {"messages": [{"role": "user", "content": "One and two?"}]} | (
                {"tools": TOOLS} if expected[2] else {}
            )
            whole = client.chat.completions.create(**request).choices[0]
            with client.chat.completions.stream(**request) as stream:
                streamed = stream.until_done().current_completion_snapshot.choices[0]
            assert essence(whole) == essence(streamed) == expected, name
            assert whole.finish_reason == streamed.finish_reason == ("tool_calls" if expected[2] else "stop")


def test_a_reply_that_is_begun_as_reasoning_has_one_block_though_thinking_is_off(start_app, tmp_path):
    name = save_family(tmp_path / "models", "gemma4", "gguf")
    with start_app("--model", name, load=False, launch=WorkerProcess) as app:
        model = app.models.require()
        app.settings.update(thinking="off")
        prompt = app.chats.prompt_for(app.chats.chat(say(app, None, "Hi")), model, "<think>Hm")
        assert model.process.decode(prompt.ids).endswith("<|turn>model\n<|channel>thought\nHm")


def test_the_stock_system_prompt_gives_way_to_the_one_that_makes_a_model_think(start_app, tmp_path):
    with start_app(load=False, launch=WorkerProcess) as app:
        model = app.models.switch_to(save_family(tmp_path / "models", "ministral", "gguf"))
        chat = app.chats.chat(say(app, None, "One and two?"))
        assert "HOW YOU SHOULD THINK" in model.process.decode(app.chats.prompt_for(chat, model).ids)
        app.settings.update(system_prompt="Be brief.", thinking="on")
        prompt = model.process.decode(app.chats.prompt_for(chat, model).ids)
        assert "Be brief." in prompt and "HOW YOU" not in prompt and prompt.endswith("[/INST][THINK]")
