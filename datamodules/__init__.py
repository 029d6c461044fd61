"""Dialogues, from the files in which they arrive to the batches on which models train.

- `schema`, `settings`, `corpus` and `tasks` define a dialogue, the data settings, a prepared corpus and a task.
- `dialects` turns each chat API's way of writing a message into the schema's.
- `reading` reads and writes file formats.
- `corpora` has one reader for each corpus that `headway prepare` knows.
- `preparation` splits and labels a corpus.
- `privacy` masks personal details.
- `text` turns dialogues into prompts and tokens.
- `batching` packs tokens into batches.
- `families` has one Lightning data module for each training family.

Of Headway's other packages, this one may import only `headway.core`.
"""
