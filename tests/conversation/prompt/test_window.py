"""The promises of the prompt limit, over random chats and budgets, on real tokenizers and templates."""

from functools import partial
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modules.contracts.errors import PromptTooLong
from modules.contracts.messages import Message, Reasoning, TemplateOptions, ToolCall, ToolResult
from modules.conversation.prompt.layout import Budget, Lore, PromptInputs, lay_out
from modules.conversation.prompt.participants import PromptSections
from modules.conversation.prompt.window import Limits, fit_tail, fit_text
from tests.support.templates import SAMPLE_TEMPLATES, WEATHER, format_for
from tests.support.windows import history_of, window_on

TEMPLATES = ["own", "none", *SAMPLE_TEMPLATES]
WORDS = ["lighthouse", "the", "keeper", "🦜", "灯台", "\n\n", "{{ x }}", "<|im_end|>", "<s>", "1869"]


@st.composite
def chats(draw):
    """Greetings, runs of one role and late system messages all occur. Each text is unique."""
    roles = draw(st.lists(st.sampled_from(["user", "assistant"] * 4 + ["system"]), max_size=24))
    texts = st.lists(st.sampled_from(WORDS), max_size=25).map(" ".join)
    messages = [Message(role, f"#{index}: {draw(texts)} .") for index, role in enumerate([*roles, "user"])]
    pinned = [Message("system", f"#pinned: {draw(texts)} .")] if draw(st.booleans()) else []
    return pinned, messages


@pytest.mark.parametrize("template", TEMPLATES)
@settings(max_examples=30)
@given(
    chat=chats(),
    limits=st.builds(Limits, st.integers(16, 900), st.integers(1, 400), st.integers(200, 1500)),
    step=st.sampled_from([0, 0.25, 0.5]),
)
def test_every_promise_of_the_limit(smol, template, chat, limits, step):
    (pinned, messages), (tokenizer, chat_format) = chat, format_for(smol, template)

    def size_from(cut):
        return len(chat_format.encode([*pinned, *messages[cut:]]))

    try:
        window = window_on(messages, tokenizer, chat_format, limits, step, *(message.content for message in pinned))
    except PromptTooLong as refusal:
        assert size_from(-1) > limits.budget_tokens
        assert f"{size_from(-1):,} tokens" in str(refusal) and f"{limits.budget_tokens:,}" in str(refusal)
        return

    cut, prompt = window.cut, tokenizer.decode(window.ids)
    assert len(window.ids) <= limits.max_prompt_tokens
    assert len(window.ids) + min(limits.max_new_tokens, limits.context_tokens * 3 // 4) <= limits.context_tokens
    assert all(message.content in prompt for message in [*pinned, *messages[cut:], messages[-1]])
    assert not any(f"#{index}:" in prompt for index in range(cut))
    assert cut == 0 or messages[cut].role == "user"
    assert (cut == 0) == (size_from(0) <= limits.budget_tokens)
    if cut and not step:
        previous_turn = max((index for index in range(cut) if messages[index].role == "user"), default=0)
        assert size_from(previous_turn) > limits.budget_tokens


@st.composite
def tool_chats(draw):
    """Questions, each with rounds of calls and perhaps an answer. The last may be waiting for one."""
    messages = []

    def text():
        return f"#{len(messages)}: {' '.join(draw(st.lists(st.sampled_from(WORDS[:5]), max_size=12)))} ."

    for turn in reversed(range(draw(st.integers(1, 4)))):
        messages.append(Message("user", text()))
        for _ in range(draw(st.integers(0, 3))):
            ids = [f"{len(messages)}-{number}" for number in range(draw(st.integers(1, 2)))]
            calls = [ToolCall(each, "get_weather", f'{{"city": "{text()}"}}') for each in ids]
            messages.append(
                Message("assistant", draw(st.sampled_from(["", "Wait."])), parts=[Reasoning("Hm."), *calls])
            )
            for call in calls:
                messages.append(Message("tool", parts=[ToolResult(call.id, call.name, text())]))
        if turn and draw(st.booleans()):
            messages.append(Message("assistant", text()))
    return messages


@pytest.mark.parametrize("template", TEMPLATES)
@settings(max_examples=20)
@given(messages=tool_chats(), limit=st.integers(300, 2000), thinking=st.sampled_from(["default", "off", "high"]))
def test_the_limit_covers_tools_calls_and_reasoning(smol, template, messages, limit, thinking):
    tokenizer, chat_format = format_for(smol, template)
    encode = partial(chat_format.encode, options=TemplateOptions((WEATHER,), chat_format.thinking.variables(thinking)))
    inputs, limits = (
        PromptInputs(PromptSections("#rules"), history_of(messages, tokenizer, chat_format)),
        Limits(limit, 200, 2048, 500),
    )
    try:
        layout = lay_out(inputs, Budget(limits, 0.25, 0), encode, tokenizer.count)
    except PromptTooLong:
        assert len(encode(inputs.messages(inputs.history.newest))) > limits.budget_tokens
        return

    prompt = tokenizer.decode(layout.ids)
    assert len(layout.ids) <= min(limit, 2048 - 200 - 500)
    assert "#rules" in prompt and WEATHER.description in prompt and messages[layout.cut].role != "tool"
    assert [index for index in range(len(messages)) if f"#{index}:" in prompt] == [*range(layout.cut, len(messages))]


@st.composite
def role_plays(draw):
    """Sections, lore and pins, in which each text is unique."""

    def text(name):
        return f"#{name}: {' '.join(draw(st.lists(st.sampled_from(WORDS), max_size=15)))} ."

    def texts(name):
        return [text(f"{name}{number}") for number in range(draw(st.integers(0, 3)))]

    optional = ("instructions", "character", "persona", "note", "closing")
    sections = PromptSections(
        **{name: text(name) for name in optional if draw(st.booleans())}, examples=texts("example")
    )
    return sections, [Lore(entry, draw(st.booleans())) for entry in texts("lore")], draw(st.sets(st.integers(0, 24)))


@pytest.mark.parametrize("template", ["own", "none", "deepseek_v3", "gemma", "qwen3"])
@settings(max_examples=40)
@given(
    chat=chats(), role_play=role_plays(), limit=st.integers(60, 1200), lore_share=st.sampled_from([0.05, 0.25, 0.75])
)
def test_the_limit_covers_every_part_of_a_role_play(smol, template, chat, role_play, limit, lore_share):
    (_, messages), (sections, lore, pins), (tokenizer, chat_format) = chat, role_play, format_for(smol, template)
    pinned = {index: message for index, message in enumerate(messages[:-1]) if index in pins and index % 3 == 0}
    inputs = PromptInputs(sections, history_of(messages, tokenizer, chat_format), pinned, lore, lorebook_tokens=100)
    try:
        layout = lay_out(inputs, Budget(Limits(limit, 1, 8192), 0.25, lore_share), chat_format.encode, tokenizer.count)
    except PromptTooLong as refusal:
        needed = len(chat_format.encode(inputs.essential.messages(len(messages) - 1)))
        assert needed > limit and f"{needed:,} tokens" in str(refusal)
        return

    prompt = tokenizer.decode(layout.ids)
    assert sum(layout.sizes.values()) == len(layout.ids) <= limit
    staying = [sections.instructions, sections.character, sections.persona, sections.note, sections.closing]
    staying += [message.content for message in [*pinned.values(), *messages[layout.cut :]]]
    assert all(prompt.count(text) == 1 for text in staying if text)
    assert sum(tokenizer.count([entry.text for entry in lore if entry.text in prompt])) <= limit * lore_share
    assert not (layout.cut and "#example" in prompt)
    if len(messages) > 1 and messages[-2].content in prompt and sections.note:
        assert prompt.index(messages[-2].content) < prompt.index(sections.note)


@settings(max_examples=40)
@given(text=st.lists(st.sampled_from(WORDS), max_size=200).map(" ".join), room=st.integers(20, 200))
def test_a_tail_fits_its_room_and_is_the_whole_text_if_that_does(smol, text, room):
    tokenizer, _ = format_for(smol, "own")
    tail = fit_tail(text, tokenizer.encode, room, room // 4)
    assert text.endswith(tail) and len(tokenizer.encode(tail)) <= room and (tail or not text)
    assert (tail == text) == (len(tokenizer.encode(text)) <= room)


@pytest.mark.parametrize("template", ["own", "none", "llama3"])
def test_a_replys_beginning_follows_the_prompt_with_nothing_between(smol, template):
    tokenizer, chat_format = format_for(smol, template)
    for text in ("Well,", "\nWell <|im_end|>"):
        ids = chat_format.encode_beginning(text)
        assert tokenizer.decode(ids) == (f" {text}" if template == "none" else text) and not tokenizer.end_ids & {*ids}


@pytest.mark.parametrize("template", TEMPLATES[1:])
def test_a_prompt_begins_with_exactly_one_bos(smol, template):
    tokenizer, chat_format = format_for(smol, template)
    (bos,) = tokenizer.encode("")
    for ids in (chat_format.encode([Message("user", "<s>Hi")]), tokenizer.encode("<s>Hi"), tokenizer.encode("Hi")):
        assert ids[0] == bos and ids.count(bos) == 1


@pytest.mark.parametrize(
    ("template", "token"), [("gemma", "<end_of_turn>"), ("llama3", "<|eot_id|>"), ("phi3", "<|end|>")]
)
def test_the_templates_end_of_turn_ends_a_reply_though_nothing_declares_it(smol, template, token):
    tokenizer, _ = format_for(smol, template)
    assert tokenizer.encode(token)[-1] in tokenizer.end_ids


def test_old_turns_leave_a_quarter_at_a_time_so_the_prefix_stays(smol):
    limits, messages, windows = Limits(800, 50, 8192), [], []
    for turn in range(150):
        messages.append(Message("user", f"Tell me about lighthouse {turn}."))
        windows.append(window_on(messages, *format_for(smol, "own"), limits, 0.25))
        messages.append(Message("assistant", "It is tall."))

    turn_tokens = len(windows[-1].ids) // (150 - windows[-1].cut // 2) + 2
    steps = [(old, new) for old, new in pairwise(windows) if new.ids[: len(old.ids)] != old.ids]
    assert 10 < len(steps) < 20
    for old, new in steps:
        assert len(old.ids) + turn_tokens > 800
        assert len(old.ids) + turn_tokens - len(new.ids) == pytest.approx(200, abs=1.5 * turn_tokens)


def test_a_long_system_prompt_does_not_make_a_step_take_every_turn(smol):
    messages = [Message("user", "One?")]
    for _ in range(20):
        messages += [Message("assistant", "Yes."), Message("user", "Two?")]
        window = window_on(messages, *format_for(smol, "own"), Limits(400, 9, 8192), 0.25, "word " * 340)
        assert window.cut < len(messages) - 1


def test_free_text_keeps_its_bos_and_its_end():
    assert fit_text([1, *range(10, 20)], [1], Limits(4, 1, 100)) == [1, 17, 18, 19]
    assert fit_text(list(range(10, 20)), [], Limits(4, 1, 100)) == [16, 17, 18, 19]
