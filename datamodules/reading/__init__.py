"""Reading and writing file formats, with errors that name the file and the line.

- `inputs` opens whatever a user names as dialogues. `logs` does the work for all but Headway's own format, and keeps an
  `account` of what it used and what it left out.
- `json_entries` reads JSON and JSON Lines. `jsonl` reads Headway's dialogues from them, and `cards` reads role cards.
- `tables` reads and writes spreadsheets, through `delimited`, `workbooks` and `headers`.
- `cells` reads numbers and times as people write them, and `act_labels` turns people's labels into plans.
- `download` fetches a published corpus's files.

This package may import `headway.core`, and `schema`, `settings` and `corpora.strategies` from `headway.datamodules`.
"""
