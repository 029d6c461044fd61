"""An environment with its partners, in which the model that is being trained plays."""

import asyncio
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from headway.agents.backend import Backends, backend_identity
from headway.agents.backends.base import BackendOptions, StepFailure
from headway.agents.backends.local import LocalModel
from headway.agents.environments.loop import Played, Scenario, Speaker, Start, all_of
from headway.agents.environments.opening import open_environment
from headway.agents.environments.speakers import ChatSpeaker, GeneratorSpeaker
from headway.agents.generator import Generator
from headway.core.errors import HeadwayError
from headway.core.files import short_hash
from headway.models.loading.for_inference import LoadedModel
from headway.train.reinforce.settings import EnvironmentFailure, TrainingEnvironment, input_name

log = logging.getLogger(__name__)
Partner = str | None  # This is a model's name, or None for the environment's own user.
Learner = GeneratorSpeaker | ChatSpeaker
_GPU_DIALOGUES = 128  # A chat model on a GPU has so many dialogues under way.


@contextmanager
def _as_environment_failure() -> Iterator[None]:
    try:
        yield
    except HeadwayError as error:
        raise EnvironmentFailure(str(error)) from None
    except FloatingPointError as error:
        raise HeadwayError(f"{error} Lower optimizer.lr.") from None


class Arena:
    """Opens an environment, and plays in it until it is closed. A partner is loaded when it is first met.

    Args:
        settings: The environment and the partners.
        start: The model that training starts from. It plays the user too, unless the environment has another.

    Attributes:
        environment: The environment.
        training_partners: All that the model is trained against.
    """

    def __init__(self, settings: TrainingEnvironment, start: str) -> None:
        self.settings = settings
        self._backends = Backends(BackendOptions())
        self.environment = open_environment(settings.without_partners(), self._backends, default_user=start)
        self._backends.expect(self.environment.user_model, settings.validation_user, settings.judge, *settings.partners)
        self.training_partners: list[Partner] = [None, *settings.partners]
        self._speaker_of = cache(self.environment.speaker)
        self._runner = asyncio.Runner()  # An endpoint's connections belong to one event loop, so all play shares it.

    def checksums(self) -> dict[str, str]:
        """Return a checksum of each thing that the dialogues depend on. A partner that is not held out is refused."""
        parts = self.environment.identity()
        parts["partners"] = [backend_identity(model) for model in self.settings.partners]
        if held_out := self.settings.validation_user:
            parts["validation user"] = backend_identity(held_out)
            if parts["validation user"] in (parts["user"], *parts["partners"]):
                raise HeadwayError(f"--env.validation_user must be held out, but {held_out} is trained against too.")
        return {input_name(key): short_hash(part) for key, part in parts.items()}

    def scenarios(self, split: str) -> list[Scenario]:
        """Return a split's scenarios. Only the training split must have some."""
        with _as_environment_failure():
            return self.environment.scenarios(split, required=split == "train")

    def user(self, partner: Partner) -> Speaker:
        """Return a partner's speaker."""
        return self._speaker_of(partner) if partner else self.environment.user

    def generator_speaker(self, model: LoadedModel, max_tokens: int | None) -> GeneratorSpeaker:
        """Return the speaker of a generator that is being trained."""
        sampling = self.environment.sampling
        return GeneratorSpeaker(Generator(model, replace(sampling, max_tokens=max_tokens or sampling.max_tokens)))

    def chat_speaker(self, model: LoadedModel, location: str, max_tokens: int | None) -> ChatSpeaker:
        """Return the speaker of a chat model that is being trained. It draws as generators do."""
        on_gpu = model.network.device.type == "cuda"
        options = BackendOptions(concurrency=_GPU_DIALOGUES) if on_gpu else BackendOptions()
        sampling = replace(self.environment.sampling, max_tokens=max_tokens or options.max_tokens)
        return ChatSpeaker(LocalModel(location, options, model, sampling))

    def play(self, learner: Learner, starts: Mapping[Partner, Sequence[Start]]) -> tuple[list[Played], list[Start]]:
        """Play against all these partners at once, with the learner's weights as they are now.

        Returns:
            The dialogues, and the starts that failed because a chat model gave no usable answer.
        """
        assert learner.decoder is not None
        # On a GPU a partner keeps its cache within a budget, so it need not limit the dialogues that are under way.
        at_once = learner.dialogues_at_once if learner.decoder.network.device.type == "cuda" else None
        failed: list[Start] = []

        def leave_out(start: Start, failure: StepFailure) -> None:
            if not failed:
                log.warning("A dialogue of scenario %s is left out: %s.", start.scenario.id, failure)
            failed.append(start)

        async def against(partner: Partner) -> list[Played]:
            user = self.user(partner)
            return await self.environment.play(learner, starts[partner], user, on_failure=leave_out, at_once=at_once)

        with _as_environment_failure(), learner.decoder.current_weights():
            self._runner.run(self._backends.check_endpoints())
            by_partner = self._runner.run(all_of(against(partner) for partner in starts if starts[partner]))
        return [played for dialogues in by_partner for played in dialogues], failed

    def close(self) -> None:
        """Close the environment and the partners."""
        self.environment.close()
        self._runner.run(self._backends.keep_only())
        self._runner.close()
