"""Measuring agents by the dialogues that they hold.

`judge` has a chat model score dialogues, `pairwise` has people choose between two, and `dataset_statistics` describes
them. `agent_comparison` runs DyCoP's comparison of agents. `selfplay` and `selfplay_results` run the progression
paper's self-play experiment.

This package may import `core`, `datamodules`, `models`, `agents`, `train` and the rest of `evaluation`.
"""
