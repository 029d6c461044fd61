"""The rollout generator: a causal model that speaks for either side, as its speaker token says."""

from typing import Any

import torch

from headway.datamodules.text.rendering import SPEAKER_NAMES, SPEAKER_TOKENS
from headway.models.families.causal import CausalModule
from headway.models.loading.pretrained import make_room
from headway.models.settings import ModelSettings, OptimizerSettings


class GeneratorModule(CausalModule):
    family = "generator"

    def __init__(self, settings: ModelSettings, optimizer: OptimizerSettings, seed: int = 0) -> None:
        super().__init__(settings, optimizer, seed)
        self.new_speakers = [role for role, token in SPEAKER_TOKENS.items() if token not in self.tokenizer.get_vocab()]
        self.tokenizer.add_tokens(list(SPEAKER_TOKENS.values()), special_tokens=True)
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token

    def adjust_network(self) -> dict[str, Any]:
        make_room(self.network, len(self.tokenizer))
        self.network.requires_grad_(not self.settings.lora)
        self.network.generation_config.pad_token_id = self.tokenizer.pad_token_id
        reader, writer = self.network.get_input_embeddings(), self.network.get_output_embeddings()
        tables = [reader] if reader.weight is writer.weight else [reader, writer]
        with torch.no_grad():
            for role in self.new_speakers:  # each starts as the word it stands for
                token = self.tokenizer.convert_tokens_to_ids(SPEAKER_TOKENS[role])
                word = self.tokenizer.encode(SPEAKER_NAMES[role], add_special_tokens=False)
                for table in tables:
                    table.weight[token] = table.weight[word].mean(0)
        speakers = self.tokenizer.convert_tokens_to_ids(list(SPEAKER_TOKENS.values()))
        names = [name for name, module in self.network.named_modules() if module in tables]
        return {"trainable_token_indices": dict.fromkeys(names, speakers)}
