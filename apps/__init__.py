"""Programs put together from the rest of Headway.

`pipeline` goes from a corpus to an agent, and `demo` is a small pipeline on the scripted `demo_logs`. `api` does what
the main commands do, from Python. `assistant` is an agent to talk to, on which the terminal and browser `chat` and the
`server` are built. `preparing` and `previewing` hold the steps of the commands that they are named after, and so does
the package `scoring`.

This package may import every other one but `cli`.
"""
