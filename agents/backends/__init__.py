"""The ways to ask a chat model, one a file, behind the interface in `base`.

`headway.agents.backend` chooses among them, and imports each only when a model needs it. `driver` and
`models_thread` run local models for many coroutines. `listeners` and `usage` give each caller its own text and token
counts, and `providers` holds the parts of `endpoint`. This package may import `core`, `datamodules` and `models`, and
nothing else of `agents`.
"""
