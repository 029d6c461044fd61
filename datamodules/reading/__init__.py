"""Reading and writing file formats, with errors that name the file and the line.

- `json_entries` reads JSON Lines and JSON lists. `jsonl` reads dialogues from them, and `cards` reads role cards.
- `tables` reads and writes spreadsheets, and `chat_logs` turns any chat log into such a table.
- `cells`, `speakers` and `ordering` work out what a table's numbers, speaker names and times mean.
- `download` fetches a published corpus's files.

This package may import `headway.core`, and `schema` and `settings` from `headway.datamodules`.
"""
