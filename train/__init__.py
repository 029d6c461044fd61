"""Training: from a recipe and a launch to a finished, exported model.

`training.train` is the way in, and `command` its command line. `families` lists what can be trained. `fit` trains the
families that take optimiser steps, from the parts that `assembly` makes, and `fit_frozen` fits the others. `preview`
and `memory_estimate` say what a run would take.

The sub-packages read recipes (`config`), spread a run over processes (`distributed`), act during it (`callbacks`), keep
its folder (`runs`) and hand its model to others (`publish`).
`reinforce` is the family that learns by playing dialogues.

This package may import `core`, `datamodules`, `models` and `agents`.
"""
