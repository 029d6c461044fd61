"""What lies behind `apps/assistant.py` and `apps/server.py`: users' conversations, the HTTP API and the chat page.

`conversations`, `matching` and `turns` serve the assistant, and import no web library. `api`, `gate`, `protocol` and
`page` serve the server. They may import the assistant, and need the `serve` extra.
"""
