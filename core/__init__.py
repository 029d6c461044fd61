"""Utilities that know nothing of dialogues or models: errors, wording, files, journals, the console and processes.

Every other package may import this one, and it imports none of them. Only `processes` imports torch at the top, so
that the rest can be used by commands that must start quickly.
"""
