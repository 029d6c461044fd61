"""The data files of the bundled, model-written sample corpus. `corpora.sample` reads them; no code lives here."""
