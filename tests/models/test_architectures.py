"""The table of architectures, and adding one as a contributor would."""

import pytest
import transformers

from headway.models import architectures
from headway.models.decoding.readers.per_tree import PerTreeReader
from support import tiny as tiny_models
from support.decoding import twins, wander
from support.manual import contributing_examples
from support.training import build


def test_an_architecture_is_added_by_one_line(arguments, tiny, monkeypatch):
    def first_loss():
        module, data = build(arguments, "planner", "smollm3", "--data.batch_tokens=4096", "--model.lora=null")
        step = data.step(data.segments["train"][0])
        return sum(module(batch.tensors)[0].item() for batch in step.batches), step.tokens

    _, sizes, tokens, _ = tiny_models.ARCHITECTURES["qwen3"]
    monkeypatch.setitem(tiny_models.ARCHITECTURES, "smollm3", ("smollm3", sizes, tokens, "smollm3"))
    loss_before, tokens_before = first_loss()

    (line,) = contributing_examples("Adding an architecture")
    monkeypatch.setattr(architectures, "ARCHITECTURES", eval(f"ARCHITECTURES | {{{line}}}", vars(architectures)))
    loss, tokens = first_loss()
    assert loss == pytest.approx(loss_before, rel=1e-5) and tokens < tokens_before / 3
    plain, decoder = twins(tiny("smollm3"))
    assert isinstance(decoder.reader, PerTreeReader)
    wander(plain, decoder, seed=0)


def test_every_architecture_with_trees_has_a_tiny_model_with_the_classes_that_it_names(tiny):
    untested = {name for name, entry in architectures.ARCHITECTURES.items() if entry.token_trees}
    for name in tiny_models.ARCHITECTURES.keys() - {"roberta"}:
        network = transformers.AutoModelForCausalLM.from_pretrained(tiny(name))
        entry = architectures.architecture_of(network.config)
        classes = {type(module).__name__ for module in network.modules()}
        # A mixture of experts may have no plain MLP in any layer.
        assert entry.rms_norm in {*classes, None} and (entry.gated_mlp in {*classes, None} or "moe" in name), name
        untested.discard(network.config.get_text_config().model_type)
    assert not untested
