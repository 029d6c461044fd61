"""Loading a frozen model onto the best device, and fitting it out for inference."""

from pathlib import Path
from typing import NamedTuple

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from headway.core.errors import HeadwayError
from headway.core.host_memory import release_free_memory
from headway.models.architectures import architecture_of, is_narrow
from headway.models.kernels.availability import (
    avoid_cudnn_attention,
    fast_paths_available,
    missing_operators,
    takes_gpu_path,
)
from headway.models.kernels.int8 import PRIVATE_INT8_OPERATORS, Int8Linear
from headway.models.kernels.lean_layers import fuse_layers
from headway.models.loading.heads import Head
from headway.models.loading.location import Notes, locate, read_info, require_family, used_as
from headway.models.loading.packed_layers import PackedLinear, fold_activations, replace_linear_layers
from headway.models.loading.pretrained import load_model, load_tokenizer

_PACKS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


class LoadedModel(NamedTuple):
    """A model that is ready for inference.

    Attributes:
        info: Headway's notes on it, which are empty if Headway did not train it.
        fast_paths: Whether it may take them. It may not if it was trained without them.
    """

    network: PreTrainedModel
    tokenizer: PreTrainedTokenizerFast
    info: Notes
    fast_paths: bool


def _gains_by_packing(network: PreTrainedModel) -> bool:
    if not _PACKS or takes_gpu_path(network.device):
        return False
    if network.can_generate() and not architecture_of(network.config).bare_head:
        return False  # An unknown model may, as Mamba does, read a layer's weight without calling the layer.
    return network.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()


def prepare_for_inference(
    network: PreTrainedModel, int8: bool = False, fast_paths: bool = True, pack: bool = True
) -> None:
    """Freeze a network and give it the faster layers. Afterwards it can be neither trained nor saved.

    With `pack`, its weights are laid out for oneDNN where that is faster.
    """
    network.requires_grad_(False)
    fast_paths = fast_paths and fast_paths_available()
    if int8:
        if not (_PACKS and network.device.type == "cpu") or missing_operators(PRIVATE_INT8_OPERATORS):
            raise HeadwayError("--int8 runs on an x86 CPU with AVX2, with PyTorch's oneDNN operators.")
        replace_linear_layers(network, Int8Linear, fast_paths)
    if not fast_paths:
        return
    fuse_layers(network)
    if network.device.type == "cuda":
        avoid_cudnn_attention()
    if pack and not int8 and _gains_by_packing(network):
        replace_linear_layers(network, PackedLinear)
        fold_activations(network)


def load_for_inference(
    location: str, head: Head, precision: str = "fp32", tokenizer: PreTrainedTokenizerFast | None = None
) -> LoadedModel:
    """Load any model onto the best device.

    Args:
        precision: One of fp32, bf16, int8, and auto, which is bf16 on a GPU that has it and otherwise fp32.
        tokenizer: The model's tokenizer, if the caller has loaded it already.
    """
    info = read_info(location)
    if tokenizer is None:
        tokenizer = load_tokenizer(location)
    on_gpu = torch.cuda.is_available()
    gpu_has_bf16 = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
    in_half = precision == "bf16" or (precision == "auto" and gpu_has_bf16)
    dtype = torch.bfloat16 if in_half else torch.float32
    network = load_model(location, head, own=bool(info), tokenizer=tokenizer, dtype=dtype)
    network.to("cuda" if on_gpu else "cpu")
    trained_with_them = info.get("recipe", {}).get("model", {}).get("fast_paths", True)
    fast_paths = trained_with_them and fast_paths_available()
    # A generator's passes all differ in size, and oneDNN's set-up for each size costs more than a narrow product.
    pack = not (used_as(info) == "generator" and is_narrow(network.config))
    prepare_for_inference(network, precision == "int8", fast_paths, pack)
    release_free_memory()  # transformers read the replaced weights on other threads, whose heaps nothing reuses.
    return LoadedModel(network, tokenizer, info, fast_paths)


def load_trained(model: str | Path, family: str, head: Head, precision: str = "fp32") -> LoadedModel:
    """Load a model that Headway must have trained, in this family."""
    require_family(model, family)
    return load_for_inference(locate(model), head, precision)
