"""From one JSON record of a log to the conversations or single messages in it.

`finding` is the way in. It looks through the record's `nesting` for messages, which `shapes` recognises by the names of
their fields. `conversations` then puts each conversation together from its `messages`, with any of the `openings` that
help desks keep apart.

This package may import what `headway.datamodules.reading.logs` may, and that package's `frame`, `names`, `speakers` and
`transcripts`.
"""
