"""A run's life on disk: claiming its folder, keeping its checkpoints and curves, and telling the user why it stopped.

Nothing here needs a Lightning `Trainer`, so the families that are fitted without one use this package too.

This package may import `core`, `datamodules`, `models.loading`, `train.config` and `train.publish`.
"""
