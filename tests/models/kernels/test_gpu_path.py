"""The GPU's training path, run on a CPU: it equals the plain one, and its launches do not grow with its tokens."""

from random import Random

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from headway.datamodules.batching.fixed_shapes import branches_of, pad_tree
from headway.datamodules.batching.segments import Segment
from headway.datamodules.batching.tree import Example, build_tree, join_trees
from headway.models.kernels import availability
from headway.models.kernels.attention import flash
from headway.models.kernels.attention.masked import AttentionOptions
from headway.models.kernels.attention.tree_mask import TreeMask
from headway.models.kernels.gpu import compiled_layers
from headway.models.scoring import load_scorer
from headway.train.assembly import assemble, gpu_tokens
from headway.train.config.recipe import load_recipe
from headway.train.distributed.launch import Launch
from support.commands import FAMILIES, assert_same_run, distance, headway, summary, weights
from support.gpu_path import TapeRecorder, counting, flash_by_loop, gpu_path
from support.training import build


def random_forest(random, length=40):
    """A row of trees whose examples fork from each other anywhere."""
    trees = []
    for _ in range(random.randint(1, 4)):
        texts = [[]]
        for _ in range(random.randint(1, 12)):
            stem = random.choice(texts)
            texts.append(stem[: random.randint(0, len(stem))] + random.choices(range(9), k=random.randint(1, length)))
        trees.append(build_tree([Example(text, [1]) for text in texts[1:]]))
    return {name: torch.from_numpy(array).long() for name, array in join_trees(trees).items()}


def padded_mask(row):
    padded = pad_tree(row, 64)
    padded |= branches_of(padded)
    branches = flash.Branches(padded["branch_starts"], padded["branch_key_starts"], padded["branch_keys"])
    return TreeMask(padded["subtree_end"], padded["depth"], branches)


@pytest.mark.parametrize("seed", range(12))
def test_any_forest_as_branches_for_flash_attention_equals_its_mask(seed):
    row = random_forest(Random(seed))
    tree, real = padded_mask(row), len(row["tokens"])
    inputs = [torch.randn(1, heads, len(tree.depth), 8, requires_grad=True) for heads in (4, 2, 2)]
    with gpu_path(flash_kernel=flash_by_loop):
        ours = tree.by_flash(*inputs, AttentionOptions(0.3))[:, :real]
    unpadded = [tensor[:, :, :real] for tensor in inputs]
    plain = TreeMask(row["subtree_end"], row["depth"]).by_blocks(*unpadded, AttentionOptions(0.3))
    found, wanted = ([output, *torch.autograd.grad(output.square().sum(), inputs)] for output in (ours, plain))
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


def test_pytorchs_own_flash_operator_takes_the_call_and_has_a_backward():
    tree = padded_mask(random_forest(Random(0)))
    with FakeTensorMode(allow_non_fake_inputs=True):  # it checks arguments and shapes, and computes nothing
        inputs = [torch.empty(1, h, len(tree.depth), 64, dtype=torch.bfloat16, requires_grad=True) for h in (4, 2, 2)]
        output = tree.by_flash(*inputs, AttentionOptions(0.125, dropout=0.1))
        gradients = torch.autograd.grad(output.sum(), inputs)
    assert output.shape == (1, len(tree.depth), 4, 64)
    assert [gradient.shape for gradient in gradients] == [tensor.shape for tensor in inputs]


def _aligned_at_the_start(queries, keys, values, starts, key_starts, **options):
    return flash_by_loop(queries, keys[: len(queries)], values[: len(queries)], starts, starts, **options)


def _missing(*_, **__):
    raise AttributeError("no such operator")


@pytest.mark.parametrize(
    ("kernel", "message"), [(flash_by_loop, ""), (_aligned_at_the_start, "off by"), (_missing, "no such")]
)
def test_flash_attention_is_used_only_if_it_agrees_with_the_mask(kernel, message):
    row = random_forest(Random(5))
    tree, rates = padded_mask(row), []
    inputs = [torch.randn(1, heads, len(tree.depth), 8).bfloat16() for heads in (4, 2, 2)]

    def watched(*arguments, **options):
        rates.append(options["dropout_p"])
        return kernel(*arguments, **options)

    with gpu_path(flash_kernel=watched) as messages:
        for layer in range(3):
            output = tree.attend(layer, *inputs, AttentionOptions(0.3, dropout=1e-9))
    assert rates == [0] + [1e-9] * 3 * (not message)
    assert [message in text for text in messages] == [True] * bool(message)
    plain = tree.by_blocks(*inputs, AttentionOptions(0.3))
    torch.testing.assert_close(output[:, :-1], plain[:, :-1], atol=0.05, rtol=0.05)


def padded_step(module, data, segments):
    return module.transfer_batch_to_device(data.step(segments), torch.device("cpu"), 0)


@pytest.mark.parametrize(
    ("family", "architecture"),
    [
        ("generator", "gpt2"),
        ("planner", "qwen2"),
        pytest.param("planner", "gemma3", marks=pytest.mark.slow),
        ("adapt", "roberta"),
        ("progression", "roberta"),
    ],
)
def test_a_training_pass_with_dropout_costs_the_same_launches_for_512_and_4096_tokens(
    arguments, family, architecture, monkeypatch
):
    # On some CPUs, products of many rows go to oneDNN, which a GPU never uses.
    monkeypatch.setattr("headway.models.kernels.linear._HAS_ONEDNN", False)
    module, data = build(arguments, family, architecture, "--model.dropout=0.1", "--data.batch_tokens=4096")
    random = Random(0)

    def segment():
        if architecture == "roberta":
            arrays = data.all_segments("train")[0].arrays
            return Segment(0, 18, arrays | {"tokens": torch.randint(5, 500, (125,)).numpy()})
        history = random.choices(range(5, 500), k=95)
        return Segment(0, 32, build_tree([Example(history, random.choices(range(5, 500), k=16)) for _ in range(2)]))

    def cost(tokens):
        (batch,) = padded_step(module, data, [segment() for _ in range(tokens // 128)]).batches
        assert batch.tensors["tokens"].numel() == tokens
        module.zero_grad()
        with counting() as counts:
            module(batch.tensors)[0].backward()
        return counts

    with gpu_path():
        cost(512)  # the first pass checks its kernels
        small = cost(512)
        assert small == cost(4096)
    assert small["attention calls"] == 2 and small["host reads"] == 0 and small["operators"] > 100


@pytest.mark.parametrize("dropout", [0, 0.1])
def test_a_generators_dropout_goes_to_flash_attention_once_a_layer(arguments, dropout):
    module, data = build(arguments, "generator", "gpt2", f"--model.dropout={dropout}")
    rates = []

    def watched(*inputs, **options):
        rates.append(options["dropout_p"])
        return flash_by_loop(*inputs, **options)

    with gpu_path(flash_kernel=watched) as messages, torch.autocast("cpu", torch.bfloat16):
        module(padded_step(module, data, data.segments["train"][0]).batches[0].tensors)[0].backward()
    assert not messages and rates == ([0, 0.1, 0.1] if dropout else [])  # the first is its check


def test_an_evaluation_pass_reads_nothing_from_the_device(arguments):
    module, data = build(arguments, "planner", "qwen2")
    with gpu_path(), torch.no_grad():
        step = padded_step(module.eval(), data, data.all_segments("validation"))
        module.validation_step(step)
        with counting() as counts:
            module.validation_step(step)
    assert counts["host reads"] == 0 and counts["attention calls"] == 2 * len(step.batches)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_run_by_replayed_graphs_equals_the_plain_one(arguments, runs, tmp_path, family):
    with gpu_path(graphs=True) as messages:
        headway("train", *arguments(family, tmp_path))
    assert not messages and TapeRecorder.counts["replays"] > 2 * TapeRecorder.counts["recordings"] > 0
    assert_same_run(tmp_path, runs(family))


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_replays_draw_the_dropout_of_plain_calls_and_follow_the_weights(arguments, tmp_path, precision):
    more = ["--model.dropout=0.2", "--trainer.max_epochs=2", f"--trainer.precision={precision}"]
    for name, graphs in (("plain", False), ("replayed", True)):
        with gpu_path(graphs) as messages:
            headway("train", *arguments("generator", tmp_path / name, *more))
        assert not messages
    assert TapeRecorder.counts["replays"] > 10
    # A replay scales its gradients after the backward pass, not before, which bf16 rounds differently.
    assert distance(weights(tmp_path / "plain"), weights(tmp_path / "replayed")) < (
        1e-6 if precision == "32-true" else 2e-3
    )


def test_training_that_cannot_be_recorded_says_so_and_goes_on(arguments, runs, tmp_path, monkeypatch):
    monkeypatch.setattr(TapeRecorder, "record", _missing)
    with gpu_path(graphs=True) as messages:
        headway("train", *arguments("generator", tmp_path))
    assert len(messages) == 1 and "Not using CUDA graphs for training" in messages[0]
    assert_same_run(tmp_path, runs("generator"))


@pytest.mark.parametrize("family", FAMILIES)
def test_stock_layers_train_to_the_same_weights(arguments, runs, tmp_path, family):
    module, _ = build(arguments, family, None, "--model.fast_paths=false")
    assert not any("forward" in vars(layer) for layer in module.network.modules())
    assert module.network.config._attn_implementation == "sdpa"
    headway("train", *arguments(family, tmp_path, "--model.fast_paths=false"))
    assert distance(weights(tmp_path), weights(runs(family))) < 1e-5
    assert summary(tmp_path)["validation"] == pytest.approx(summary(runs(family))["validation"], rel=1e-4)


@pytest.mark.parametrize("cause", ["operator", "variable"])
def test_a_missing_private_operator_or_the_variable_takes_the_stock_layers(arguments, runs, monkeypatch, cause):
    run = runs("progression")
    if cause == "variable":
        monkeypatch.setenv("HEADWAY_FAST_PATHS", "0")
    elif torch.backends.mkldnn.is_available():
        monkeypatch.setattr(availability, "PRIVATE_CPU_OPERATORS", ("ops.mkldnn._renamed_in_this_release",))
    else:
        pytest.skip("this build of torch has no oneDNN, so it uses no private operator")
    for network in (build(arguments, "planner", "qwen2")[0].network, load_scorer(run).network):
        assert not any("forward" in vars(layer) or "headway" in type(layer).__module__ for layer in network.modules())


def test_a_scorer_takes_bf16_and_keeps_its_heads_digits(runs, sample):
    from headway.datamodules.corpus import Corpus

    histories = [dialogue.messages for dialogue in Corpus(sample).read()["test"]]
    exact = torch.tensor(load_scorer(runs("progression")).final_values(histories))
    with gpu_path() as messages:
        values = torch.tensor(load_scorer(runs("progression")).final_values(histories))
    assert not messages and 0 < (values - exact).abs().max() < 0.01
    assert not torch.equal(values, values.bfloat16().float())


def test_only_a_gpu_run_with_whole_weights_counts_tokens_toward_compiling(arguments):
    def tokens(*more, launch=None):
        name, *overrides = arguments("planner", "unused", "--trainer.max_epochs=5", *more)
        recipe = load_recipe(name, overrides)
        data = assemble(recipe)[1]
        return gpu_tokens(recipe, launch or Launch(), data) / sum(map(len, data.all_segments("train")))

    assert tokens() == 0
    assert tokens("--trainer.accelerator=cuda") == pytest.approx(2, abs=0.01)  # it may stop early after two epochs
    assert tokens("--trainer.accelerator=cuda", "--early_stopping.patience=null") == pytest.approx(5, abs=0.01)
    assert tokens("--trainer.accelerator=cuda", launch=Launch(strategy="fsdp")) == 0


@pytest.mark.parametrize("compiler", ["right", "wrong", "missing"])
def test_compiled_layers_are_used_only_if_they_agree_with_the_plain_ones(arguments, monkeypatch, compiler):
    calls = []

    def compile_(forward, **_):
        def compiled(*inputs, **options):
            calls.append(1)
            return _missing() if compiler == "missing" else forward(*inputs, **options) * (1 + (compiler == "wrong"))

        return compiled

    def loss(**options):
        module, data = build(arguments, "planner", "qwen2", **options)
        return module(data.step(data.all_segments("train")[:1]).batches[0].tensors)[0].item()

    monkeypatch.setattr(torch, "compile", compile_)
    with gpu_path() as messages:
        assert loss(gpu_tokens=int(compiled_layers.BREAK_EVEN_WORK)) == pytest.approx(loss(gpu_tokens=10**6), rel=1e-5)
    assert (len(calls), len(messages)) == ((3, 0) if compiler == "right" else (1, 1))


@pytest.mark.slow
def test_the_real_compiler_gives_the_plain_gradients(arguments):
    def gradients(**options):
        module, data = build(arguments, "planner", "qwen2", "--data.batch_tokens=4096", **options)
        for segments in data.segments["train"][:3]:
            module(padded_step(module, data, segments).batches[0].tensors)[0].backward()
        return [weight.grad for weight in module.trainable().values()]

    with gpu_path() as messages:
        compiled = gradients(gpu_tokens=int(compiled_layers.BREAK_EVEN_WORK))
    assert not messages
    torch.testing.assert_close(compiled, gradients(), atol=1e-3, rtol=1e-3)
