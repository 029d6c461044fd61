"""Changing a model's weights where they lie."""

from pathlib import Path

from safetensors.torch import load_file, save_file


def retrain(folder):
    """Move every weight by about as much as a brief fine-tuning does."""
    file = Path(folder, "model.safetensors")
    weights = {name: weight + 1e-5 for name, weight in load_file(file).items()}
    file.unlink()
    save_file(weights, file, {"format": "pt"})
