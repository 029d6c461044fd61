"""Everything that talks: the DyCoP agent, the planning of replies by rollouts, and the back ends that they ask.

- `dycop` is the agent. It uses `memory_store`, `retriever`, `safety`, `steering` and the schemas in `answers`.
- `rollouts` chooses a reply by simulating its futures with a `generator`.
- `judge` has a chat model score a dialogue.
- `backend` picks, by a model's name, one of the ways to ask a chat model that `backends/` holds.
- `synthesis/` makes datasets with the agent, and `environments/` plays dialogues between any two speakers.

This package may import `core`, `datamodules` and `models`.
"""
