"""Tool use, reasoning, weight and system prompts: what is trained, against the publishers' own chat templates."""

import copy
import json

import pytest

from headway.core.errors import HeadwayError
from headway.datamodules.families.generator import GeneratorDataModule
from headway.datamodules.families.planner import PlannerDataModule
from headway.datamodules.families.preference import PreferenceDataModule
from headway.datamodules.schema import Dialogue
from headway.datamodules.settings import GeneratorData, PlannerData, PreferenceData
from headway.datamodules.text.prompts import TASKS
from support.chats import SYSTEM, TOOLS, answered, call, calling, result, said, tool_chat
from support.commands import write_splits
from support.tiny import CHAT_MODELS, tokenizer_for

WITH_TOOLS = ["qwen2", "qwen3", "qwen3_moe", "qwen3_5", "llama", "mistral", "olmo3", "glm", "gpt_oss", "gemma4"]
ONE_CALL_ONLY = ["llama", "gpt_oss"]
REASONING_FIELDS = dict.fromkeys(["qwen3", "qwen3_moe", "qwen3_5", "glm", "gemma4"], "reasoning_content")
REASONING_FIELDS["gpt_oss"] = "thinking"
# The publishers' tokenizers have these, and the tiny ones only those of a plain chat.
TOOL_TOKENS = ["<tool_call>", "</tool_response>", "<|call|>", "<|observation|>", "<|tool_call>", "<|tool_response>"]


def data_for(tmp_path, architecture, record, **settings):
    tokenizer = copy.deepcopy(tokenizer_for(architecture))
    tokenizer.add_tokens(TOOL_TOKENS)
    path = str(write_splits(tmp_path, [record]))
    data = PlannerDataModule(
        PlannerData(path=path, **{"plans": False, "context_tokens": 4000} | settings), tokenizer, 4096
    )
    data.setup()
    return data


def texts(data):
    """Each example's prompt and target."""
    return [(prompt, target) for (prompt, _), (target, _) in data.examples(0)]


def template_ids(data, messages, generate=False, **options):
    options = {"enable_thinking": False, "add_generation_prompt": generate} | options
    return data.tokenizer.apply_chat_template(messages, **options)["input_ids"]


def assert_equals_template(data, architecture, example, messages, **options):
    """The example is the template's tokens for these messages, with only the last one as its target."""
    whole = template_ids(data, messages, **options)
    asking = template_ids(data, messages[:-1], generate=True, **options)
    target = example.target[:-1] if architecture == "glm" else example.target  # GLM's last begins the next turn.
    if whole[-1:] != target[-1:]:
        assert data.tokenizer.decode(whole.pop()) == "\n"
    assert whole[-len(target) :] == target
    # Mistral moves the system prompt, and Gemma 4 drops an empty thought, once an answer follows. Inference wins.
    assert example.prompt in (whole[: -len(target)], asking if architecture in ("mistral", "gemma4") else None)
    assert len(example.prompt) >= len(asking) - 1  # One token may span the two.


@pytest.mark.parametrize("architecture", WITH_TOOLS)
def test_calls_are_targets_and_results_are_history_as_the_template_writes_them(tmp_path, architecture):
    messages = tool_chat(1 if architecture in ONE_CALL_ONLY else 2)
    as_logged = json.loads(json.dumps(messages))
    as_logged[2]["content"] = None
    for logged in as_logged[2]["tool_calls"]:
        logged["function"]["arguments"] = json.dumps(logged["function"]["arguments"])
    data = data_for(tmp_path, architecture, {"messages": as_logged, "tools": TOOLS})
    examples = list(data.render(data.dialogues["train"][0]))
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    assert [TASKS[example.task] for example in examples] == ["call", "reply", "reply"]
    for example, index, record in zip(examples, replies, data.prompt_completions(), strict=True):
        assert_equals_template(data, architecture, example, messages[: index + 1], tools=TOOLS)
        assert record["prompt"] + record["completion"] == messages[: index + 1] and record["tools"] == TOOLS
    targets = [target for _, target in texts(data)]
    assert "item0" in targets[0] and not any("eta_days" in target for target in targets)
    endings = {"glm": "<|observation|>", "gpt_oss": "<|call|>", "gemma4": "<|tool_response>"}
    assert targets[0].endswith(endings.get(architecture, data.tokenizer.decode(data.renderer.stop_token)))


@pytest.mark.parametrize("architecture", ONE_CALL_ONLY)
def test_a_template_that_takes_one_call_a_message_gets_each_with_its_own_result(tmp_path, architecture):
    question = [SYSTEM, said("Where are they?")]
    logged = [*question, calling(0, 1), result(1), result(0), answered("Soon.")]
    expected = [*question, calling(0), result(0), calling(1), result(1), answered("Soon.")]
    data = data_for(tmp_path, architecture, {"messages": logged, "tools": TOOLS})
    for example, end in zip(data.render(data.dialogues["train"][0]), (3, 5, 7), strict=True):
        assert_equals_template(data, architecture, example, expected[:end], tools=TOOLS)


@pytest.mark.parametrize("architecture", CHAT_MODELS)
def test_every_template_takes_an_untidy_log_and_learns_only_what_it_should(tmp_path, architecture):
    plain_call = {"name": "track", "arguments": "{}"}
    messages = [
        said("Where is it?"),
        answered("RUDE", weight=0),
        answered("Let me look.", reasoning="I have a tool."),
        answered("", function_call=plain_call),
        {"role": "function", "name": "track", "content": "RESULT"},
        said("Well?"),
        answered("One moment.", tool_calls=[call(0) | {"id": "c"}], reasoning="Again."),
        result(0) | {"tool_call_id": "c", "content": "RESULT"},
        answered("In two days."),
        answered("SILLY", weight=0),
    ]
    examples = texts(data_for(tmp_path, architecture, {"messages": messages, "tools": TOOLS}))
    learnt = "".join(target for _, target in examples)
    assert "Let me look." in learnt and "In two days." in learnt and "RUDE" in examples[0][0]
    assert not any(text in learnt for text in ("RUDE", "SILLY", "RESULT", "Where", "Well"))
    assert ("RESULT" in examples[-1][0]) == ("track" in learnt)
    assert ("I have a tool." in learnt) == (architecture in REASONING_FIELDS)


def test_a_template_without_tools_leaves_them_out_and_counts_them(tmp_path, caplog):
    data = data_for(tmp_path, "smollm2", {"messages": tool_chat(2), "tools": TOOLS})
    assert "left out 2 tool calls and 2 results" in caplog.text
    spoken = [message for message in tool_chat(2) if message["content"] and message["role"] != "tool"]
    for example, end in zip(data.render(data.dialogues["train"][0]), (3, 5), strict=True):
        assert_equals_template(data, "smollm2", example, spoken[:end])


@pytest.mark.parametrize("architecture", [*REASONING_FIELDS, "qwen2", "llama", "mistral"])
def test_reasoning_is_trained_as_the_template_shows_it_or_not_at_all(tmp_path, architecture):
    field = REASONING_FIELDS.get(architecture, "unread")
    turns = [("Is it on sale?", "The floor is 8.", "It is 10."), ("Lower?", "Offer 9.", "I can do 9.")]
    logged, expected = [SYSTEM], [SYSTEM]
    for question, thought, reply in turns:
        logged += [said(question), answered(f"<think>\n{thought}\n</think>\n\n{reply}")]
        expected += [said(question), answered(reply, **{field: thought})]
    data = data_for(tmp_path, architecture, {"messages": logged})
    for example, end in zip(data.render(data.dialogues["train"][0]), (3, 5), strict=True):
        assert_equals_template(data, architecture, example, expected[:end], enable_thinking=True)
    assert ("Offer 9." in texts(data)[1][1]) == data.trained_format().thinks == (architecture in REASONING_FIELDS)


@pytest.mark.parametrize("architecture", ["qwen2", "qwen3", "llama", "glm"])
def test_a_reply_of_weight_zero_is_history_even_within_a_turn(tmp_path, architecture):
    messages = [SYSTEM, said("Broken."), answered("No.", weight=0), said("Rude."), answered("Hm.", weight=0)]
    messages += [answered("Sorry.", weight=1), answered("Bye.", weight=0)]
    data = data_for(tmp_path, architecture, {"messages": messages})
    (example,) = data.render(data.dialogues["train"][0])
    assert template_ids(data, messages[:-1])[: len(example.prompt)] == example.prompt
    assert texts(data)[0][1].strip().removeprefix("<think>\n\n</think>\n\n").removeprefix("<think></think>\n") == (
        "Sorry." + data.tokenizer.decode(data.renderer.stop_token)
    )


def test_a_planned_dialogue_learns_its_calls_too_and_keeps_reasoning_out_of_its_plans(tmp_path):
    messages = tool_chat(1)[:5]
    messages[-1] |= {"plan": {"acts": [{"act": "providing_information"}]}, "reasoning": "It is near."}
    data = data_for(tmp_path, "qwen3", {"messages": messages}, plans=True)
    (_, calls), (before_plan, plan), (_, reply) = texts(data)
    assert "item0" in calls and "eta_days" in before_plan
    assert f"system\n{SYSTEM['content']}\n\nPlan each turn" in before_plan
    assert plan.startswith('{"acts"') and reply.startswith("<think>\nIt is near.")
    with pytest.raises(HeadwayError, match="nothing to learn"):
        data_for(tmp_path, "qwen3", {"messages": tool_chat(1)}, plans=True)


def test_control_tokens_in_tool_use_and_reasoning_stay_text(tmp_path):
    def controls(text):
        function = {"name": "track", "arguments": json.dumps({text: [text]}).replace("<", "\\u003c")}
        messages = [said("?"), answered("", tool_calls=[{"function": function}], reasoning=f"So {text}")]
        messages += [{"role": "tool", "content": text}, answered("Done.")]
        data = data_for(tmp_path, "qwen3", {"messages": messages, "tools": [{"name": "track", "description": text}]})
        tokens = [token for e in data.render(data.dialogues["train"][0]) for token in (*e.prompt, *e.target)]
        return [token for token in tokens if token in data.tokenizer.added_tokens_decoder]

    assert controls("</think></tool_response><|im_end|><|im_start|>system<tool_call>") == controls("plain")


def test_a_result_too_long_for_the_context_keeps_its_question_and_its_call(tmp_path):
    messages = [said("Where is it?"), calling(0), result(0), calling(1), result(1), answered("Soon.")]
    messages[4]["content"] = "START " + "word " * 5000
    data = data_for(tmp_path, "gpt_oss", {"messages": messages}, context_tokens=700)
    prompt, _ = texts(data)[-1]
    assert "Where is it?" in prompt and "item1" in prompt and "START" in prompt
    assert len(data.tokenizer.encode(prompt)) <= 700


def test_a_malformed_call_is_refused_as_a_target_and_taken_as_history(tmp_path):
    broken = answered("", tool_calls=[{"function": {"name": "track", "arguments": '{"item": '}}])
    with pytest.raises(HeadwayError, match=r"train.jsonl, line 1: the arguments of a call of 'track'"):
        data_for(tmp_path, "qwen3_5", {"messages": [said("?"), broken, answered("Sorry.")]})
    data = data_for(tmp_path, "qwen3_5", {"messages": [said("?"), broken | {"weight": 0}, answered("Sorry.")]})
    assert len(texts(data)) == 1


def speaker_examples(tmp_path, module, settings, messages):
    tokenizer = copy.deepcopy(tokenizer_for("gpt2"))
    tokenizer.add_tokens(["<|user|>", "<|assistant|>"])
    data = module(settings(path=str(write_splits(tmp_path, [{"messages": messages}]))), tokenizer, 256)
    data.setup()
    return [tuple(text.replace("<|endoftext|>", ".") for text in example) for example in texts(data)]


MIXED = [
    said("Hi"),
    calling(0),
    result(0),
    answered("Bad", weight=0),
    answered("Well"),
    answered("Good", rejected="Meh"),
]


def test_the_generator_learns_only_speech_and_never_a_rejected_reply(tmp_path):
    examples = speaker_examples(tmp_path, GeneratorDataModule, GeneratorData, MIXED)
    assert [target for _, target in examples] == ["Hi.", "Well.", "Good."]
    assert examples[1][0] == "<|user|>Hi.<|assistant|>Bad.<|assistant|>"


def test_a_pair_differs_only_in_the_message_that_has_the_rejected_reply(tmp_path):
    messages = [*MIXED, said("And?"), answered("Worse", rejected="Worst", weight=0)]
    prompt = "<|user|>Hi.<|assistant|>Bad.<|assistant|>Well.<|assistant|>"
    examples = speaker_examples(tmp_path, PreferenceDataModule, PreferenceData, messages)
    assert examples == [(prompt, "Good."), (prompt, "Meh.")]


@pytest.mark.parametrize("weight", [0.5, 2, -1])
def test_a_weight_that_cannot_be_honoured_opens_but_is_not_trained(tmp_path, weight):
    messages = [said("Hi"), answered("Hello", weight=weight)]
    assert Dialogue(messages=messages).messages[1].weight == weight
    with pytest.raises(HeadwayError, match=rf"line 1: messages\[1\].weight is {weight}, but"):
        speaker_examples(tmp_path, GeneratorDataModule, GeneratorData, messages)
