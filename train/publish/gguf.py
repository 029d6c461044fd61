"""Converting an export to GGUF, with llama.cpp's own converter and quantiser."""

import logging
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from headway.core.errors import HeadwayError, import_extra, suggest
from headway.core.wording import indented

log = logging.getLogger(__name__)

GGUF_FILE = "model.gguf"
LOCATION_VARIABLE = "HEADWAY_LLAMA_CPP"
_CONVERTER = "convert_hf_to_gguf.py"
_QUANTISER = "llama-quantize"
_CONVERTED_TYPES = ("f32", "f16", "bf16", "q8_0")  # The converter writes these itself.
_QUANTISED_TYPES = ("q6_k", "q5_k_m", "q5_k_s", "q5_0", "q4_k_m", "q4_k_s", "q4_0", "q3_k_m", "q3_k_s", "q2_k")
_SHOWN_LINES = 6  # A tool that fails ends its output with the cause.


@dataclass(frozen=True)
class GgufConverter:
    """llama.cpp's tools, and the type of weights that they are to write.

    Attributes:
        weights: llama.cpp's name for the type, such as "f16" or "q4_k_m".
        converter: The script that reads a transformers folder.
        quantiser: The program for the types that the script cannot write, if this is one of those.
    """

    weights: str
    converter: Path
    quantiser: Path | None

    @classmethod
    def find(cls, weights: str, llama_cpp: str | Path | None = None) -> Self:
        """Find the tools, before any slow work. `llama_cpp` is llama.cpp's source folder, which is searched first."""
        weights = weights.lower()
        if weights not in (*_CONVERTED_TYPES, *_QUANTISED_TYPES):
            advice = suggest(weights, [*_CONVERTED_TYPES, *_QUANTISED_TYPES])
            raise HeadwayError(f"'{weights}' is no type of GGUF weights. {advice}")
        given = llama_cpp or os.environ.get(LOCATION_VARIABLE)
        folder = Path(given).expanduser().resolve() if given else None
        converter = _find_tool(_CONVERTER, folder)
        if converter is None or (folder and not converter.is_relative_to(folder)):
            problem = f"{given} has no {_CONVERTER}" if given else f"GGUF needs llama.cpp's {_CONVERTER}"
            raise HeadwayError(
                f"{problem}. Clone https://github.com/ggml-org/llama.cpp, and name its folder with --llama-cpp or in "
                f"{LOCATION_VARIABLE}."
            )
        quantiser = None
        if weights in _QUANTISED_TYPES:
            quantiser = _find_tool(_QUANTISER, folder)
            if quantiser is None:
                raise HeadwayError(
                    f"{weights} needs llama.cpp's {_QUANTISER}, built in its folder or on the PATH. "
                    f"These types do not: {', '.join(_CONVERTED_TYPES)}."
                )
        import_extra("sentencepiece", "gguf")  # The converter imports it for every model.
        return cls(weights, converter, quantiser)

    def convert(self, folder: Path, name: str) -> None:
        """Add the GGUF file to an exported folder of whole weights. `name` is what the file calls the model."""
        log.info("Converting to GGUF, with %s weights.", self.weights)
        # The tools run inside the folder, so that no local path can end up in the file.
        converting = [sys.executable, str(self.converter), ".", f"--model-name={name}"]
        if self.quantiser is None:
            _run(_CONVERTER, [*converting, f"--outtype={self.weights}", f"--outfile={GGUF_FILE}"], folder)
            return
        unquantised = "unquantised.gguf"
        _run(_CONVERTER, [*converting, "--outtype=f16", f"--outfile={unquantised}"], folder)
        _run(_QUANTISER, [str(self.quantiser), unquantised, GGUF_FILE, self.weights], folder)
        (folder / unquantised).unlink()


def _find_tool(name: str, folder: Path | None) -> Path | None:
    places = [folder, folder / "build/bin", folder / "bin"] if folder else []
    for place in places:
        if (place / name).is_file():
            return place / name
    on_path = shutil.which(name)
    return Path(on_path).resolve() if on_path else None


def _run(tool: str, command: list[str], folder: Path) -> None:
    done = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
    )
    if done.returncode:
        lines = done.stdout.decode(errors="replace").strip().splitlines()
        ending = indented(lines[-_SHOWN_LINES:])
        raise HeadwayError(f"llama.cpp's {tool} failed, so nothing was exported. It ended with:{ending}")
