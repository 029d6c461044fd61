"""Online training: a model plays dialogues in an environment, and learns from how they ended.

- `settings` and `recipe` are the schema of its recipes.
- `arena` holds the environment and the partners, and plays.
- `credit` plans a group of dialogues, and turns their outcomes into each turn's advantage.
- `scenarios` is the data module, and `module` the Lightning module. Its network and loss are `models.families.policy`.
- `validation` measures played dialogues, and says whether a model's language has collapsed.

This package may import `core`, `datamodules`, `models`, `agents`, `train.config` and `train.publish.personal_details`.
"""
