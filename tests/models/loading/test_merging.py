"""Merging an adapter without peft gives peft's weights."""

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM

from headway.models.loading.merging import merge_adapter


@pytest.mark.parametrize(
    ("architecture", "dtype", "settings", "is_plain"),
    [
        ("qwen2", torch.float32, {}, True),
        ("qwen2", torch.bfloat16, {}, True),
        ("gpt2", torch.float32, {"fan_in_fan_out": True}, True),
        ("qwen2", torch.float32, {"use_rslora": True}, False),
        ("qwen2", torch.float32, {"use_dora": True}, False),
        ("qwen2", torch.float32, {"alpha_pattern": {"q_proj": 1}}, False),
        ("qwen2", torch.float32, {"modules_to_save": ["lm_head"]}, False),
        ("qwen2", torch.float32, {"target_modules": ["q_proj", "embed_tokens"]}, False),
    ],
)
def test_the_weights_are_those_that_peft_merges(tiny, tmp_path, monkeypatch, architecture, dtype, settings, is_plain):
    def base():
        return AutoModelForCausalLM.from_pretrained(tiny(architecture), dtype=dtype)

    torch.manual_seed(0)
    config = LoraConfig(task_type="CAUSAL_LM", r=4, lora_alpha=6, **{"target_modules": "all-linear"} | settings)
    adapter = get_peft_model(base(), config)
    for weight in adapter.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.3)
    adapter.save_pretrained(tmp_path)
    expected = PeftModel.from_pretrained(base(), tmp_path).merge_and_unload().state_dict()
    assert any(not weight.equal(expected[name]) for name, weight in base().state_dict().items())

    if is_plain:
        monkeypatch.delattr(PeftModel, "from_pretrained")
    merged = merge_adapter(base(), str(tmp_path), own=True)
    torch.testing.assert_close(merged.state_dict(), expected, rtol=0, atol=0)
