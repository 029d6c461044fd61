"""Giving an export the config and tokenizer files of its base model, with only what training changed.

Transformers 5 saves these files in a form that version 4 crashes on or, worse, misreads, and serving stacks still run
version 4. The publisher's own files are the ones that every stack is tested on. Where they cannot serve, the saved
ones get version 4's names for their settings.
"""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from headway.core.errors import HeadwayError
from headway.core.files import read_json, write_json
from headway.models.loading.heads import CAUSAL_LM
from headway.models.loading.location import find_file, locate_start, read_info
from headway.models.loading.pretrained import adapter_base, load_config, load_tokenizer

_CONFIG = "config.json"
_TOKENIZER_CONFIG = "tokenizer_config.json"
TOKENIZER_FILES = (
    "tokenizer.json",
    _TOKENIZER_CONFIG,
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
)
# vLLM does not start a model that can also see without these.
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")
_TOKENIZER_SETTINGS = ("model_max_length", "truncation_side", "padding_side")  # Training may change these.
_NOT_SETTINGS = ("_name_or_path", "transformers_version")
# Of the architectures whose kinds of layer each have their own rotary positions, version 4 has these.
_ROPE_BY_LAYER_IN_VERSION_4 = ("gemma3_text", "olmo3")
_LONGEST_LINEAGE = 32  # Runs that were moved could name each other as their start.

Settings = dict[str, Any]


def restore_base_files(folder: Path, location: str) -> None:
    """Put the base's own files in an exported folder, wherever they load as those that training saved do.

    Args:
        folder: The export, with the files that training saved.
        location: The model that was exported.
    """
    base = _first_base(location)
    has_config = (folder / _CONFIG).exists()  # An adapter has none.
    if base:
        # A base that is gone, or cannot be reached, only means that the saved files stay.
        with suppress(HeadwayError):
            _restore_tokenizer(folder, base)
        if has_config:
            with suppress(HeadwayError):
                _restore_config(folder, base)
    _edit(folder / _TOKENIZER_CONFIG, lambda settings: _portable_tokenizer(settings, folder))
    if has_config:
        _edit(folder / _CONFIG, _portable_config)


def _first_base(location: str) -> str | None:
    """Follow a model back through the runs that made it, to the model that someone else published."""
    for _ in range(_LONGEST_LINEAGE):
        try:
            start = _start_of(location)
        except HeadwayError:
            return None
        if start is None:
            return location
        location = start
    return None


def _start_of(location: str) -> str | None:
    base = adapter_base(location)
    info = read_info(location)
    if base or not info:
        return base
    run = Path(location).with_name("run.json")
    if Path(location).is_dir() and run.exists():
        with suppress(HeadwayError):
            return locate_start(read_json(run)["recipe"]["model"]["pretrained"])
    return info.get("base_model")


def _copy_files(location: str, names: tuple[str, ...], folder: Path) -> None:
    for name in names:
        if file := find_file(location, name):
            shutil.copyfile(file, folder / name)


def _restore_tokenizer(folder: Path, base: str) -> None:
    trained = load_tokenizer(str(folder))
    with TemporaryDirectory() as scratch:  # If a download fails, the export keeps all of its own files.
        _copy_files(base, TOKENIZER_FILES, Path(scratch))
        # A model's config can overrule the tokenizer's class, and an adapter has none. So the base's files are tried
        # as they would lie in the export.
        _copy_files(str(folder), (_CONFIG,), Path(scratch))
        published = load_tokenizer(scratch)
        same_tokens = trained.special_tokens_map == published.special_tokens_map
        if not same_tokens or trained.backend_tokenizer.to_str() != published.backend_tokenizer.to_str():
            return
        _copy_files(scratch, TOKENIZER_FILES, folder)
    values = {name: getattr(trained, name) for name in _TOKENIZER_SETTINGS}
    changed = {name: value for name, value in values.items() if value != getattr(published, name)}
    _edit(folder / _TOKENIZER_CONFIG, lambda settings: settings | changed)


def _restore_config(folder: Path, base: str) -> None:
    trained = _loaded_settings(str(folder))
    published = _loaded_settings(base)
    file = find_file(base, _CONFIG)
    if file is None or published["model_type"] != trained["model_type"]:
        return
    with TemporaryDirectory() as scratch:
        candidate = shutil.copyfile(file, Path(scratch, _CONFIG))
        _edit(candidate, lambda settings: _with_changes(settings, published, trained))
        if _loaded_settings(scratch) == trained:
            shutil.copyfile(candidate, folder / _CONFIG)
    _copy_files(base, PROCESSOR_FILES, folder)


def _loaded_settings(location: str) -> Settings:
    """Return a config as transformers understands it, whichever names its file uses."""
    return _without_origin(load_config(location, CAUSAL_LM).to_dict())


def _without_origin(settings: Settings) -> Settings:
    return {
        name: _without_origin(value) if isinstance(value, dict) else value
        for name, value in settings.items()
        if name not in _NOT_SETTINGS
    }


def _with_changes(written: Settings, before: Settings, after: Settings) -> Settings:
    """Return the settings of a file, with each one that differs between two loaded configs set to the later value."""
    changed = dict(written)
    for name, value in after.items():
        if value == before.get(name):
            continue
        if name.endswith("_config") and isinstance(value, dict) and isinstance(written.get(name), dict):
            value = _with_changes(written[name], before[name], value)
        if name == "dtype" and "torch_dtype" in written:
            changed["torch_dtype"] = value
            if name not in written:
                continue
        changed[name] = value
    return changed


def _edit(file: Path, change: Callable[[Settings], Settings]) -> None:
    """Change a JSON file, unless that would leave its content as it is."""
    settings = read_json(file) if file.exists() else {}
    changed = change(settings)
    if changed != settings:
        write_json(file, changed)


def _self_contained(settings: Settings) -> Settings:
    """Drop what names files that an export lacks: paths on this machine, and the base's own Python code."""
    return {
        name: value
        for name, value in settings.items()
        if name != "auto_map" and not (name.endswith(("_path", "_file")) and Path(str(value)).is_absolute())
    }


def _portable_tokenizer(settings: Settings, folder: Path) -> Settings:
    settings = _self_contained(settings)
    if isinstance(settings.get("extra_special_tokens"), list):
        settings["additional_special_tokens"] = settings.pop("extra_special_tokens")
    if settings.get("tokenizer_class") == "TokenizersBackend":
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
        # Version 4 overrides the tokenizer's own file with this setting, or with its default.
        splitter = read_json(folder / "tokenizer.json").get("pre_tokenizer") or {}
        if "add_prefix_space" in splitter:
            settings["add_prefix_space"] = splitter["add_prefix_space"]
    return settings


def _portable_config(settings: Settings) -> Settings:
    settings = _self_contained(settings)
    if isinstance(settings.get("text_config"), dict):
        settings["text_config"] = _portable_config(settings["text_config"])
    return _older_rope_settings(settings) | settings


def _older_rope_settings(settings: Settings) -> Settings:
    """Return version 4's settings for the rotary positions. Without them, it silently takes its defaults."""
    rope = settings.get("rope_parameters") or {}
    older = {}
    if "full_attention" in rope and settings.get("model_type") in _ROPE_BY_LAYER_IN_VERSION_4:
        if settings["model_type"] == "gemma3_text":
            older["rope_local_base_freq"] = rope["sliding_attention"]["rope_theta"]
        rope = rope["full_attention"]
    older |= {name: rope[name] for name in ("rope_theta", "partial_rotary_factor") if name in rope}
    if rope.get("rope_type", "default") != "default":
        older["rope_scaling"] = rope
    return older
