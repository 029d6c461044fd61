"""Private briefs and endings in training data, and generators that start from scratch."""

import copy
import json
import shutil

import pytest

from headway.core.errors import HeadwayError
from headway.datamodules.corpus import Corpus
from headway.datamodules.families.generator import GeneratorDataModule
from headway.datamodules.families.planner import PlannerDataModule
from headway.datamodules.families.preference import PreferenceDataModule
from headway.datamodules.settings import GeneratorData, PlannerData, PreferenceData
from headway.models.loading.from_scratch import new_model
from support.commands import chat, headway, refusal, summary, write_jsonl, write_splits
from support.tiny import tokenizer_for

BRIEFS = {"assistant": "Floor 70", "user": "Budget 90"}


def examples(tmp_path, module, settings, dialogue, architecture="gpt2", **options):
    tokenizer = copy.deepcopy(tokenizer_for(architecture))
    tokenizer.add_tokens(["<|user|>", "<|assistant|>"])
    data = module(settings(path=str(write_splits(tmp_path, [dialogue])), **options), tokenizer, 256)
    data.setup()
    return [tuple(text.replace("<|endoftext|>", ".") for text, _ in spans) for spans in data.examples(0)]


def test_a_generator_learns_a_dialogue_after_each_brief_alone_and_its_end_if_asked(tmp_path):
    found = examples(tmp_path, GeneratorDataModule, GeneratorData, chat("Hi", "Yes", briefs=BRIEFS), endings=True)
    turns = [("<|user|>", "Hi."), ("<|user|>Hi.<|assistant|>", "Yes."), ("<|user|>Hi.<|assistant|>Yes.<|user|>", ".")]
    openings = ["<|assistant|>Floor 70<|assistant|>", "<|user|>Budget 90<|user|>"]
    assert found == [(opening + prompt, target) for opening in openings for prompt, target in turns]
    assert examples(tmp_path, GeneratorDataModule, GeneratorData, chat("Hi", "Yes", briefs={"user": " "})) == turns[:2]


def test_a_brief_outlasts_old_history_and_one_that_cannot_fit_is_refused(tmp_path):
    long = chat(*(f"Message {number}" for number in range(40)), briefs=BRIEFS)
    prompts = [prompt for prompt, _ in examples(tmp_path, GeneratorDataModule, GeneratorData, long, context_tokens=48)]
    assert all(("Floor 70" in prompt) != ("Budget 90" in prompt) for prompt in prompts)
    assert "Message 38" in prompts[-1] and "Message 0" not in prompts[-1]
    with pytest.raises(HeadwayError, match=r"line 1: a brief takes \d+ tokens"):
        examples(
            tmp_path, GeneratorDataModule, GeneratorData, chat("Hi", briefs={"user": "x y " * 50}), context_tokens=48
        )


def test_chat_models_and_pairs_learn_with_the_assistants_brief_only(tmp_path):
    dialogue = chat("Hi", "Yes", briefs=BRIEFS)
    dialogue["messages"][1]["rejected"] = "No"
    planned = examples(tmp_path, PlannerDataModule, PlannerData, dialogue, "qwen2", plans=False)
    paired = examples(tmp_path, PreferenceDataModule, PreferenceData, dialogue)
    assert "Only you know this: Floor 70<|im_end|>\n<|im_start|>user" in planned[0][0]
    assert [("Floor 70" in prompt, "Budget" in prompt) for prompt, _ in planned + paired] == [(True, False)] * 3


def test_preparing_masks_briefs_and_tells_dialogues_apart_by_them(tmp_path):
    dialogues = [chat("Hi", "Yes", briefs={"user": f"Room {room}, ann@example.com"}) for room in "ABC"]
    source = write_jsonl(tmp_path / "own.jsonl", [*dialogues, chat("Bye", briefs="a field of my own")])
    headway("prepare", "dialogues", "--source", source, "--out", tmp_path / "out")
    prepared = [dialogue for split in Corpus(tmp_path / "out").read().values() for dialogue in split]
    assert {dialogue.brief("user") for dialogue in prepared} == {None, *(f"Room {room}, [EMAIL]" for room in "ABC")}


def test_a_generator_from_scratch_learns_and_notes_how_it_is_to_be_asked(dealer, runs):
    result = summary(dealer)
    assert result["validation"]["loss"] < result["baselines"]["validation"]["unigram_loss"] / 3
    notes = [json.loads((run / "model/headway.json").read_text()) for run in (dealer, runs("generator"))]
    assert [(info["briefs"], info["endings"]) for info in notes] == [(True, True), (False, False)]
    assert notes[0]["base_model"] is None


def test_a_new_model_follows_from_its_seed_and_is_refused_where_it_makes_no_sense(deal, tmp_path):
    def files(seed):
        folder = new_model("scratch:1x64", Corpus(deal), seed)
        found = [(folder / name).read_bytes() for name in ("tokenizer.json", "model.safetensors")]
        shutil.rmtree(folder)
        return found

    first, again, other = files(0), files(0), files(1)
    assert first == again and first[0] == other[0] and first[1] != other[1]
    words = ["--data.path", deal, "--output", tmp_path]
    assert "no size of a new model" in refusal("train", "generator/deal", *words, "--model.pretrained=scratch:2x50")
    assert "Only a generator" in refusal("train", "planner/small", *words, "--model.pretrained=scratch:1x32")
