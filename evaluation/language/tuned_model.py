"""A language model that Headway tuned: the model that it started from, and how both are to be asked."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from headway.core.errors import HeadwayError
from headway.datamodules.corpus import Corpus
from headway.datamodules.families.base import DialogueData
from headway.datamodules.families.planner import PlannerDataModule
from headway.datamodules.schema import Dialogue
from headway.datamodules.settings import DataSettings
from headway.datamodules.tasks import shipped_tasks
from headway.datamodules.text.chat_format import chat_format_of
from headway.evaluation.language.kinds import CHAT, is_language_model
from headway.models.architectures import long_rope_threshold, max_positions
from headway.models.families.base import DialogueModule
from headway.models.families.causal import CausalModule
from headway.models.loading.from_scratch import new_model
from headway.models.loading.location import FROM_SCRATCH, knows_plans, locate, read_info, used_as
from headway.models.loading.pretrained import adapter_base
from headway.models.loading.trained_task import trained_task
from headway.models.masking import input_masker
from headway.models.settings import ModelSettings, OptimizerSettings
from headway.train.families import lightning_classes, lightning_family
from headway.train.runs.run_folder import RunFolder


class TunedModel:
    """A tuned model and its base. Making one loads no weights.

    Args:
        name: A finished run, an exported folder or a Hub id.
        corpus: The corpus that it is to be measured on.
        base: The model to set it against, if that is not the one that it was tuned from, or if that one has moved.

    Attributes:
        info: Headway's notes on the tuned model. The base is asked by them too, so that both get the same prompts.
        kind: The family that it serves as: `CHAT`, `GENERATOR` or `ENCODER`.
        base: The name of the untuned model.
        data: The family's data module, which renders dialogues as training did.
    """

    def __init__(self, name: str | Path, corpus: Corpus, base: str | Path | None = None) -> None:
        self.name = str(name)
        self.location = locate(name)
        self.info = read_info(self.location)
        if not is_language_model(name):
            found = f"of the {self.info['family']} family" if self.info else "not one that Headway trained"
            raise HeadwayError(f"This needs a language model that Headway tuned, and {name} is {found}.")
        self.kind = used_as(self.info)
        self._corpus = corpus
        run = RunFolder(name)
        # A model's notes leave out what may be private, such as paths. Its run has the whole recipe.
        self._description = run.description() if run.has_begun() else self.info
        self.base = str(base) if base else self._find_base()
        self._base_weights = None if base else self._description.get("base_weights")

        tuned = self._module(self.location)
        self.data = self._data_module(tuned)
        if self._module(self._base_location()).tokenizer.get_vocab() != tuned.tokenizer.get_vocab():
            raise HeadwayError(
                f"{self.base} has another vocabulary than {name}, so their losses cannot be paired. "
                "Name the model that it was tuned from with --base."
            )

    @property
    def plans(self) -> bool:
        """Whether it was tuned to plan its turns."""
        return self.kind == CHAT and knows_plans(self.info)

    @property
    def is_from_scratch(self) -> bool:
        """Whether its base has random weights."""
        return self.base.startswith(FROM_SCRATCH)

    def _find_base(self) -> str:
        """Return where training started. A path in a recipe may be relative to a folder that the user has left."""
        published = self.info.get("base_model")
        stated = self._description["recipe"]["model"].get("pretrained", "")
        if stated and (stated == published or stated.startswith(FROM_SCRATCH) or Path(stated).expanduser().exists()):
            return stated
        found = adapter_base(self.location) or published
        if not found:
            start = f"{stated}, which is not here" if stated else "a local model, whose path it does not hold"
            raise HeadwayError(f"{self.name} was tuned from {start}. Name that model with --base.")
        return found

    def _base_location(self) -> str:
        if self.is_from_scratch:
            return str(new_model(self.base, self._corpus, self._description["recipe"]["seed"]))
        return locate(self.base)

    def _module(self, location: str) -> DialogueModule:
        """Make the family's module, which gives a base any tokens that tuning added, as training did."""
        fast_paths = self._description["recipe"]["model"].get("fast_paths", True)
        settings = ModelSettings(pretrained=location, fast_paths=fast_paths, compile=False)
        return lightning_classes(self.kind).module(settings, OptimizerSettings())

    def _data_module(self, module: DialogueModule) -> DialogueData[Any]:
        schema = lightning_family(self.kind).recipe.model_fields["data"].annotation
        assert isinstance(schema, type) and issubclass(schema, DataSettings)
        # A model that was tuned further, online or on preferences, has only its notes to say how it is asked.
        values = {"plans": self.plans, "endings": self.info.get("endings", False)} | self._description["recipe"]["data"]
        if values.get("task") not in shipped_tasks() and not Path(values.get("task") or "").is_file():
            values["task"] = None  # The file has moved, and the model has its own copy.
        values |= {"path": str(self._corpus.folder), "context_tokens": self.info["context_tokens"]}
        values["token_tree"] = isinstance(module, CausalModule) and module.reads_trees
        settings = schema.model_validate({key: value for key, value in values.items() if key in schema.model_fields})
        data = lightning_classes(self.kind).data_module(
            settings, module.tokenizer, max_positions(module.config), long_from=long_rope_threshold(module.config)
        )
        if isinstance(data, PlannerDataModule) and (task := trained_task(self.location)):
            data.ask_as_trained(task, chat_format_of(data.tokenizer, self.info))
        return data

    def as_it_reads(self, dialogues: Iterable[Dialogue]) -> list[Dialogue]:
        """Return the dialogues with their personal details masked, if the model's training data was masked."""
        masker = input_masker(self.info)
        return [masker.dialogue(dialogue) if masker else dialogue for dialogue in dialogues]

    def load(self, tuned: bool, precision: str = "auto") -> DialogueModule:
        """Load the tuned weights, or else the untuned ones, onto the best device.

        Args:
            precision: One of fp32, bf16, and auto, which is bf16 on a GPU that has it and otherwise fp32.
        """
        on_gpu = torch.cuda.is_available()
        gpu_has_bf16 = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        in_half = precision == "bf16" or (precision == "auto" and gpu_has_bf16)
        module = self._module(self.location if tuned else self._base_location())
        module.load_network(torch.bfloat16 if in_half else torch.float32)
        if not tuned and self._base_weights and module.base_weights not in (None, self._base_weights):
            raise HeadwayError(
                f"{self.name} was tuned from other weights than those that {self.base} holds. "
                "Name the model to set it against with --base."
            )
        return module.requires_grad_(False).eval().to("cuda" if on_gpu else "cpu")
