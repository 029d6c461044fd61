"""Small recurrent models that read a negotiation of Deal or No Deal as one side knows it.

- `reader` holds the network that both models are built on, and the loop that trains it.
- `shares` states a side's share, to which the environment applies the game's rule.
- `points` is a progression model. It learns the points from the logs alone, and knows nothing of the rule.

This package may import `core`, `datamodules` and the rest of `models`, except `models.scoring`, which imports it.
"""
