"""Showing results to people.

`tables` formats results as text, and `pages` fills the HTML templates. `outlook` gives one chat's alerts and puts their
reasons into words. `chats` lists chats by risk for a page, with their `breakdown` by the user's own columns. `report`
adds the maps, for the reports of `evaluate` and `selfplay`.

`tables` imports nothing from Headway, and `pages` only `core` and `tables`, so any command can afford them. The others
may also import `datamodules` and `models`. Only `report` imports from `evaluation.progression`.
"""
