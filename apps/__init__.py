"""Programs put together from the rest of Headway.

- `pipeline` goes from a corpus to an agent, by a `pipeline_file` and with the help of `stages/`.
- `demo` is a small pipeline on the scripted `demo_logs`.
- `api/` does what the main commands do, from Python.
- `assistant` is an agent to talk to. The terminal's `chat` and the `server`, with its `serving/`, are built on it.
- `preparing`, `previewing` and `scoring/` hold the steps of the commands that they are named after.

This package may import every other one but `cli`.
"""
