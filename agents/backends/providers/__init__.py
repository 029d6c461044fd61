"""What `endpoint` needs to know of the servers that speak OpenAI's protocol, each in its own way.

`connection` makes one request, `completions` reads the answer, and `failures` says what an error calls for. `bodies`
and `history` write the request. `thoughts` keeps a model's reasoning from the user, and `ollama` stops that server from
cutting a prompt. This package may import `core`, `datamodules` and `backends.base`.
"""
