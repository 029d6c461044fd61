"""The schema of a `reinforce` recipe, and the settings that follow from its starting model."""

from contextlib import closing
from typing import Any, Self

from headway.core.errors import HeadwayError
from headway.core.files import read_json
from headway.datamodules.corpus import Corpus
from headway.models.loading.location import ADAPTER_FILE, find_file, locate_start, read_info, used_as
from headway.models.settings import LoraSettings
from headway.train.config.settings import Recipe
from headway.train.reinforce.settings import MethodSettings, PolicySettings, ScenarioSettings, TrainingEnvironment


class ReinforceRecipe(Recipe[ScenarioSettings]):
    """A recipe for online training."""

    model: PolicySettings
    data: ScenarioSettings = ScenarioSettings()  # type: ignore[call-arg]
    env: TrainingEnvironment
    method: MethodSettings = MethodSettings()

    def corpus(self) -> Corpus | None:
        """Open the corpus, if the environment is one."""
        return Corpus(self.env.location) if self.env.location.is_dir() else None

    def input_checksums(self) -> dict[str, str]:
        """Return a checksum of each of the environment's files and models. The environment is opened for this."""
        from headway.train.reinforce.arena import Arena

        with closing(Arena(self.env, self.model.pretrained)) as arena:
            return arena.checksums()

    def data_options(self) -> dict[str, Any]:
        """Return the environment, the method and the starting model."""
        return {"env": self.env, "method": self.method, "start": self.model.pretrained}

    def resolved(self) -> Self:
        """Return the recipe with `model.lora` filled in, after refusing a start that cannot speak."""
        name = self.model.pretrained
        location = locate_start(name)
        if location is None:
            raise HeadwayError(
                f"Online training needs a model that speaks already. Train a generator from {name} first."
            )
        info = read_info(location)
        if info and used_as(info) not in ("generator", "planner"):
            raise HeadwayError(f"This needs a generator or a chat model, and {name} is of the {info['family']} family.")
        lora = self.model.lora
        own = _lora_of(location, name) if lora else None
        if lora == "auto":
            is_trained_whole = used_as(info) == "generator" and not self.model.quantize
            lora = own or (None if is_trained_whole else LoraSettings())
        if own and lora != own:
            raise HeadwayError(
                f"{name} is an adapter of rank {own.rank}, which is trained further as it is. Leave model.lora at "
                "auto, or start from its `headway export --merge`."
            )
        return self.model_copy(update={"model": self.model.model_copy(update={"lora": lora})})


def _lora_of(location: str, name: str) -> LoraSettings | None:
    """Return the settings of a model that is an adapter, and None for a whole model."""
    file = find_file(location, ADAPTER_FILE)
    if file is None:
        return None
    config = read_json(file)
    if config.get("peft_type") != "LORA":
        raise HeadwayError(f"{name} is an adapter, but not LoRA. Start from its `headway export --merge`.")
    targets = config["target_modules"]
    return LoraSettings(
        rank=config["r"],
        alpha=round(config["lora_alpha"]),
        targets=[targets] if isinstance(targets, str) else sorted(targets),
    )
