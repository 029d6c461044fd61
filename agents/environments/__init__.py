"""Playing dialogues between any speaker and any user, and the environments that say how well they ended.

- `loop` is the one loop, with what it takes and gives: scenarios, speakers, turns and played dialogues.
- `speakers` has the speakers that models drive: a generator, a planner, a chat model and the DyCoP agent.
- `language` measures how the assistant spoke.
- `base` says what an environment is, and `opening` opens one from its settings.
- `corpus`, `deal`, `cards` and `python_file` are the four kinds. `file_process` serves the last.

This package may import `core`, `datamodules`, `models` and the rest of `agents`, except `synthesis`.
"""
