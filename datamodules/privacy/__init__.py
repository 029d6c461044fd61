"""Masking personal details: e-mail addresses, phone, card and account numbers, secrets and, if asked, names.

Each detail becomes a placeholder such as `[EMAIL]`. Other packages need only `masker`:

    masker = Masker(names)                     # `names` is a `NameFinder`, or None to leave names as they are
    masker.text("Write to ann@example.com")    # "Write to [EMAIL]"
    masked = masker.dialogue(dialogue)         # the dialogue that was given is not changed
    masker.counts                              # how many details of each kind have been masked so far
    manifest["personal_details"] = masker.record()

A corpus that was prepared with `--keep-personal-details` records `KEPT` instead, and a published corpus records
nothing. A `NameFinder` runs a model, which this package may not import. So `headway.apps.preparing` hands `prepare` a
`LoadNames` function, `headway.models.masking.load_names`. `prepare` calls it with the value of `--mask-names`, whose
default is `DEFAULT_NAMES_MODEL`.

- `details` defines the kinds of detail and their placeholders.
- `cues` reads what the words before a number say that it is.
- `emails`, `numbers` and `secrets` each find details in a text.
- `masker` replaces them, in a text or in every field of a dialogue.

This package may import `headway.core` and `headway.datamodules.schema`.
"""
