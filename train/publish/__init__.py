"""Handing a trained model to others: its card (`model_card`), a folder of its own (`export`), and the Hub (`hub`).

An export keeps its base's own files (`base_files`). A language model's also says how it is asked (`asking`, with its
`chat_template`), has a card on `serving` it, and may get a `gguf` file with a Modelfile for `ollama`.
The card of a run's own chat model has a `run_example` instead.
`personal_details` tracks whether a model may have learned any, which its card says and a push must confirm.

This package may import `core`, `datamodules`, `models`, `agents`, `train.config` and `train.families`.
"""
