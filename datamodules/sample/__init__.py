"""The bundled, model-written sample corpus. It holds data only, and imports nothing."""
