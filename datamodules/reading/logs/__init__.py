"""The one path from any chat log to dialogues. `reader` runs these steps in order:

1. `sources` gives the records in a file, a workbook, a folder or a Hub data set.
2. `records` finds the messages in each, wherever they are nested, and `frame` holds them by column. `transcripts`
   splits the conversations that are written out in one cell. Records that are each a prompt and its reply become
   rows of a table if several make up one dialogue.
3. `columns` finds who spoke and what was said, by the `names` that are stated or usual.
4. `grouping` gathers the messages of each dialogue, and `filters` leaves out the `private_notes`, the events and
   the repeats.
5. `speakers` puts each speaker on a side, `ordering` sorts the messages, and `outcomes` reads how each dialogue ended.
6. `building` makes the dialogues, one at a time.

Each step counts what it leaves out. What the user states beats a guess, and a guess that the data contradicts is
refused with the flag that settles it.

This package may import what `headway.datamodules.reading` may, and that package's modules but `inputs`.
"""
