"""The rollout generator: a causal model that speaks for either side, as its speaker token says."""

import torch

from headway.datamodules.text.rendering import SPEAKER_NAMES, SPEAKER_TOKENS
from headway.models.families.causal import CausalModule
from headway.models.loading.for_training import freeze_untrained
from headway.models.loading.location import Notes
from headway.models.loading.pretrained import make_room
from headway.models.settings import ModelSettings, OptimizerSettings


class GeneratorModule(CausalModule):
    """Adds a token for each speaker to a causal model, and trains it on both sides' turns."""

    family = "generator"

    def __init__(self, settings: ModelSettings, optimizer: OptimizerSettings, seed: int = 0) -> None:
        super().__init__(settings, optimizer, seed)
        vocabulary = self.tokenizer.get_vocab()
        self.new_speakers = [role for role, token in SPEAKER_TOKENS.items() if token not in vocabulary]
        self.tokenizer.add_tokens(list(SPEAKER_TOKENS.values()), special_tokens=True)
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token

    def suits_graphs(self) -> bool:
        """Say no under LoRA, where peft copies the speaker tokens' ids to the device in each pass."""
        return super().suits_graphs() and not self.settings.lora

    def notes(self) -> Notes:
        """Add whether the generator has learned to read a brief, and to end a dialogue."""
        return super().notes() | {"briefs": self.data.has_briefs, "endings": self.data.settings.endings}

    def adjust_network(self) -> dict[str, object]:
        """Give each new speaker token the embedding of the word that it stands for. Under LoRA, those learn too."""
        make_room(self.network, len(self.tokenizer))
        freeze_untrained(self.network, self.settings)
        self.network.generation_config.pad_token_id = self.tokenizer.pad_token_id
        embeddings = self.network.get_input_embeddings()
        head = self.network.get_output_embeddings()
        tables = [embeddings] if embeddings.weight is head.weight else [embeddings, head]
        with torch.no_grad():
            for role in self.new_speakers:
                token = self.tokenizer.convert_tokens_to_ids(SPEAKER_TOKENS[role])
                word = self.tokenizer.encode(SPEAKER_NAMES[role], add_special_tokens=False)
                for table in tables:
                    rows = table.get_parameter("weight")
                    rows[token] = rows[word].mean(0)
        speakers = self.tokenizer.convert_tokens_to_ids(list(SPEAKER_TOKENS.values()))
        names = [name for name, module in self.network.named_modules() if module in tables]
        return {"trainable_token_indices": dict.fromkeys(names, speakers)}
