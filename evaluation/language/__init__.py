"""Setting tuned language models against their untuned bases, and against each other, on held-out dialogues.

`evaluate` has the two entry points. `tuned_model` finds a model's base and how to ask it, `turns` chooses the turns
that are answered, and `measuring` runs one set of weights for their `losses` and their own `writing`. `judging` has a
judge choose between replies, and `verdict` and `presenting` say what was found. `kinds` tells which models these are.

This package may import `core`, `datamodules`, `models`, `agents`, `train` and the rest of `evaluation`.
"""
