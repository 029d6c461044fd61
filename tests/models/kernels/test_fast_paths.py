"""Each fast path against plain transformers and peft."""

import copy

import pytest
import torch
import transformers
from peft import PeftModel

from headway.datamodules.batching.segments import Segment
from headway.datamodules.batching.tree import Example, build_tree
from headway.models.decoding.greedy import greedy
from headway.models.kernels import dropout, linear, vocabulary_loss
from headway.models.kernels.attention import blockwise
from headway.models.kernels.attention.masked import AttentionOptions
from headway.models.kernels.attention.tree_mask import TreeMask
from support.tiny import CHAT_MODELS, WITHOUT_TREES
from support.training import build, draw_as_torch_does

ON_BOTH_KERNELS = ("llama", "smollm2", "mistral", "qwen2", "qwen3", "sliding", "gemma2")


@pytest.fixture(params=["onednn", "stock kernels"])
def kernels(request, monkeypatch):
    if request.param == "onednn" and not torch.backends.mkldnn.is_available():
        pytest.skip("this build of torch has no oneDNN")
    monkeypatch.setattr(linear, "_HAS_ONEDNN", request.param == "onednn")
    monkeypatch.setitem(vocabulary_loss.CHUNK_LOGITS, "cpu", 50_000)  # several chunks
    monkeypatch.setattr(vocabulary_loss, "CPU_BLOCK_WEIGHTS", 10_000)  # several blocks of words


def stock_copy(module, folder):
    """The same weights in a model that none of Headway's code touches."""
    module.save_pretrained(folder, {name: weight.detach() for name, weight in module.kept_weights().items()})
    auto = transformers.AutoModelForMaskedLM if module.family == "adapt" else transformers.AutoModelForCausalLM
    if not module.settings.lora:
        return auto.from_pretrained(folder, attn_implementation="eager")
    base = auto.from_pretrained(module.location, attn_implementation="eager")
    base.resize_token_embeddings(module.network.config.get_text_config().vocab_size, mean_resizing=False)
    return PeftModel.from_pretrained(base, folder, is_trainable=True).get_base_model()


def assert_same_gradients(module, stock):
    theirs = dict(stock.named_parameters())
    assert (
        sum(parameter.grad.abs().max() > 1e-3 for parameter in module.trainable().values())
        > len(module.trainable()) / 3
    )
    for name, parameter in module.trainable().items():
        torch.testing.assert_close(
            parameter.grad, theirs[name].grad, atol=2e-6, rtol=1e-4, msg=lambda text, name=name: f"{name}: {text}"
        )


@pytest.mark.parametrize(
    ("family", "architecture", "more"),
    [
        *(("planner", architecture, []) for architecture in ON_BOTH_KERNELS),
        ("planner", "qwen2", ["--data.batch_tokens=500"]),
        ("planner", "qwen2", ["--data.token_tree=false"]),
        ("planner", "qwen2", ["--model.fast_paths=false"]),
        ("planner", "qwen3", ["--model.activation_checkpointing=true"]),
        ("planner", "smollm2", ["--model.lora=null"]),
        ("generator", "gpt2", []),
        ("generator", "gpt2", ["--data.context_tokens=48"]),
        ("generator", "gpt2", ["--model.lora.rank=4"]),
        ("generator", "llama", ["--model.lora.rank=4"]),
    ],
)
def test_tree_loss_and_gradients_equal_the_per_example_ones(arguments, tmp_path, kernels, family, architecture, more):
    assert_same_loss_and_gradients(arguments, tmp_path, family, architecture, more)


@pytest.mark.parametrize(
    ("architecture", "more"),
    [
        # peft refuses Mamba's output layer, and the other two differ from Qwen2 only in their templates.
        *((name, []) for name in CHAT_MODELS if name not in (*ON_BOTH_KERNELS, "mamba", "qwen2_base", "r1")),
        *((name, ["--model.lora=null"]) for name in ("gemma2", "gemma3", "mamba")),
    ],
)
def test_every_other_architecture_has_the_per_example_loss_and_gradients(arguments, tmp_path, architecture, more):
    assert_same_loss_and_gradients(arguments, tmp_path, "planner", architecture, more)


def assert_same_loss_and_gradients(arguments, tmp_path, family, architecture, more):
    module, data = build(arguments, family, architecture, "--data.batch_tokens=4096", *more)
    step = data.step([segment for segments in data.segments["train"][:2] for segment in segments])
    assert ("subtree_end" in step.batches[0].tensors) == (
        architecture not in WITHOUT_TREES and not {"--data.token_tree=false", "--model.fast_paths=false"} & set(more)
    )
    ours = sum(module(batch.tensors)[0] for batch in step.batches) / step.labels
    ours.backward()

    stock = stock_copy(module, tmp_path)
    examples = [example for dialogue in data.dialogues["train"][:2] for example in data.render(dialogue)]
    labels, theirs = sum(len(example.target) for example in examples), 0
    for example in examples:
        tokens, targets = ([[*prompt, *example.target]] for prompt in (example.prompt, [-100] * len(example.prompt)))
        loss = stock(torch.tensor(tokens), labels=torch.tensor(targets)).loss * len(example.target) / labels
        loss.backward()
        theirs += loss.item()
    assert ours.item() == pytest.approx(theirs, rel=1e-6)
    assert_same_gradients(module, stock)


def test_masked_lm_loss_and_gradients_equal_the_stock_ones(arguments, tmp_path, kernels):
    module, data = build(arguments, "adapt", "roberta", "--data.batch_tokens=4096")
    step = data.step(data.all_segments("train")[:8])
    (batch,) = (batch.tensors for batch in step.batches)
    ours = module(batch)[0] / step.labels
    ours.backward()
    stock = stock_copy(module, tmp_path)
    labels = torch.full_like(batch["tokens"], -100).put_(batch["label_source"], batch["label"])
    theirs = stock(batch["tokens"], batch["mask"], labels=labels).loss
    theirs.backward()
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-6)
    assert_same_gradients(module, stock)
    assert 0.7 < (batch["tokens"][labels >= 0] == data.tokenizer.mask_token_id).float().mean() < 0.9


@pytest.mark.parametrize("rows_for_onednn", [1, 10**6], ids=["head by head", "heads together"])
@pytest.mark.parametrize(
    ("family", "architecture"), [("adapt", "roberta"), ("generator", "gpt2"), ("planner", "qwen2")]
)
def test_under_the_same_dropout_the_gradients_of_several_passes_equal_the_stock_ones(
    arguments, monkeypatch, kernels, family, architecture, rows_for_onednn
):
    """Stock attention draws for a whole row at once, so the row is one block, with no spare keys."""
    monkeypatch.setattr(dropout, "draw_kept", draw_as_torch_does)
    monkeypatch.setattr(blockwise, "_ROWS_FOR_ONEDNN", rows_for_onednn)
    monkeypatch.setattr(blockwise, "BLOCK_TOKENS", 10**6)
    monkeypatch.setattr("headway.models.kernels.attention.tree_mask.KEY_MULTIPLE", 1)
    settings = ["--model.dropout=0.2", "--data.batch_tokens=400"]
    fast, data = build(arguments, family, architecture, *settings)
    with monkeypatch.context() as patches:
        patches.setattr("headway.models.families.base.speed_up_layers", lambda *_: None)
        stock, _ = build(arguments, family, architecture, *settings)
    stock.fast_paths = False
    stock.network.load_state_dict(fast.network.state_dict())
    step = data.step(data.all_segments("train")[:8])
    assert len(step.batches) > 1

    def loss_of(module):
        torch.manual_seed(1)
        losses = []
        for batch in step.batches:
            losses.append(module(batch.tensors)[0] / step.labels)
            losses[-1].backward()
        return sum(losses).item()

    ours = loss_of(fast)
    monkeypatch.setattr(TreeMask, "by_blocks", TreeMask.densely)
    assert ours == pytest.approx(loss_of(stock), rel=1e-6)
    assert_same_gradients(fast, stock.network)


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5])
def test_dropout_drops_its_share_of_values_independently_and_follows_the_seed(rate):
    torch.manual_seed(0)
    first, second = (dropout.draw_kept((1001, 999), rate) == 0 for _ in range(2))
    torch.manual_seed(0)
    assert torch.equal(dropout.draw_kept((1001, 999), rate) == 0, first)
    assert first.float().mean() == pytest.approx(rate, abs=0.002)
    for both in (first & second, first[:, 1:] & first[:, :-1]):
        assert both.float().mean() == pytest.approx(rate**2, abs=0.002)


@pytest.mark.parametrize(("family", "architecture"), [("planner", "qwen2"), ("generator", "gpt2")])
def test_editing_one_packed_example_leaves_the_others_unchanged(arguments, family, architecture):
    module, data = build(arguments, family, architecture, "--data.batch_tokens=4096")
    module.network.config.use_cache = True  # with which packing by position ids leaks

    def losses(word):
        trees = [[Example([9, 8, word], [7, 7], 0), Example([9, 8, 60], [6, 5], 1)], [Example([4] * 200, [3, 2], 2)]]
        (batch,) = data.step([Segment(i, 1, build_tree(examples)) for i, examples in enumerate(trees)]).batches
        return [module(batch.tensors)[1][batch.tensors["label_task"] == task] for task in range(3)]

    assert [torch.equal(before, after) for before, after in zip(losses(50), losses(51), strict=True)] == [
        False,
        True,
        True,
    ]


def test_replaced_layers_stay_replaced_through_validation(arguments):
    module, _ = build(arguments, "generator", "gpt2")
    activation = module.eval().train().network.transformer.h[0].mlp.act
    assert type(activation(torch.ones(1, requires_grad=True)).grad_fn).__name__.startswith("Gelu")


def test_bf16_attention_and_its_gradients_equal_sdpas(kernels):
    tree = TreeMask(torch.tensor([200] * 50 + [120] * 70 + [200] * 80), torch.tensor([*range(120), *range(50, 130)]))
    inputs = [torch.randn(1, heads, 200, 16).bfloat16().requires_grad_() for heads in (4, 2, 2)]
    exact, sees = [tensor.float() for tensor in inputs], tree.sees(torch.arange(200)[:, None], torch.arange(200))
    plain = torch.nn.functional.scaled_dot_product_attention(*exact, sees, enable_gqa=True).transpose(1, 2)
    with torch.autocast("cpu", torch.bfloat16):
        ours = tree.attend(0, *inputs, AttentionOptions(0.25))
    found, wanted = (
        [output.bfloat16(), *torch.autograd.grad(output.square().sum(), inputs)] for output in (ours, plain)
    )
    assert ours.dtype == torch.bfloat16
    torch.testing.assert_close(found, wanted, atol=0.1, rtol=0.03)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("more", [{}, {"window": 50}, {"softcap": 0.5}], ids=str)
def test_the_flex_attention_mask_is_the_blockwise_one(arguments, more):
    _, data = build(arguments, "planner", "qwen2", "--data.batch_tokens=4096")
    batch = data.step(data.all_segments("train")[1:3]).batches[0].tensors
    tree, options = TreeMask(batch["subtree_end"], batch["depth"]), AttentionOptions(0.25, **more)
    inputs = [torch.randn(1, heads, len(tree.subtree_end), 16) for heads in (4, 2, 2)]
    torch.testing.assert_close(tree.by_blocks(*inputs, options), tree.by_flex(*inputs, options))


@pytest.mark.parametrize("architecture", ["qwen2", "gpt2"])
def test_batched_greedy_output_equals_unbatched(tiny, architecture):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny(architecture))
    model.generation_config.update(do_sample=True, repetition_penalty=5.0)
    prompts = [list(range(300, 300 + length)) for length in (3, 40, 17)]

    def alone(prompt):
        tokens = copy.copy(prompt)
        for _ in range(6):
            tokens.append(model(torch.tensor([tokens])).logits[0, -1].argmax().item())
        return tokens[len(prompt) :]

    assert greedy(model, prompts, stop=0, max_tokens=6) == [alone(prompt) for prompt in prompts]
    stop = alone(prompts[1])[0]
    assert greedy(model, prompts, stop, max_tokens=6)[1] == []
