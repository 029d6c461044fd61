"""Showing results to people.

`tables` formats results as text, `pages` fills the HTML templates, and `report` gathers the maps, curves and
transcripts that the progression and self-play reports show.

`tables` imports nothing from Headway, and `pages` only `core` and `tables`, so any command can afford them. `report`
may also import `models`, and the `scores` and `state_map` modules of `evaluation.progression`.
"""
