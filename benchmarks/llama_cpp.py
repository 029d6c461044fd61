"""llama.cpp's server as a peer, with the chat model's weights in fp32, as Headway has them on a CPU.

`--llama-cpp` names llama.cpp's source folder, built for this processor. A build for any x86 processor, such as
conda-forge's, uses no AVX, and would flatter Headway.
"""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import snapshot_download

from headway.train.publish.gguf import GGUF_FILE, GgufConverter

from local_server import HOST, free_port, serving

_MODEL_FILES = ["config.json", "generation_config.json", "model*.safetensors*", "tokenizer*", "*.jinja"]


def gguf_of(inputs):
    """Return the chat model's GGUF file, which is made once."""
    name = Path(inputs.chat_model).name
    file = inputs.folder / f"{name}-f32.gguf"
    if not file.exists():
        source = inputs.chat_model
        if not Path(source).is_dir():
            source = snapshot_download(source, allow_patterns=_MODEL_FILES)
        with TemporaryDirectory(dir=inputs.folder) as scratch:
            shutil.copytree(source, scratch, dirs_exist_ok=True)
            GgufConverter.find("f32", inputs.llama_cpp).convert(Path(scratch), name)
            Path(scratch, GGUF_FILE).rename(file)
    return file


@contextmanager
def server(inputs, *flags):
    """Run llama-server on the chat model, with as many threads as Headway has, and yield a `local_server.Server`."""
    program = shutil.which("llama-server", path=f"{inputs.llama_cpp}/build/bin{os.pathsep}{inputs.llama_cpp}/bin")
    if program is None:
        raise RuntimeError(f"{inputs.llama_cpp} has no llama-server in build/bin or in bin.")
    port = free_port()
    command = [program, "--model", gguf_of(inputs), "--host", HOST, "--port", port, "--offline"]
    if threads := os.environ.get("OMP_NUM_THREADS"):  # Otherwise both take a thread for each core.
        command += ["--threads", threads]
    with serving([*command, *flags], port) as running:
        yield running
