"""Running a server with OpenAI's interface on this machine, for as long as a benchmark needs it."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import NamedTuple

from openai import APIError, OpenAI

HOST = "127.0.0.1"


class Server(NamedTuple):
    client: OpenAI
    process: subprocess.Popen


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def _answers(client):
    try:
        client.models.list()
    except APIError:
        return False
    return True


@contextmanager
def serving(command, port, **variables):
    """Start a server with these environment variables, and yield it once it answers."""
    client = OpenAI(base_url=f"http://{HOST}:{port}/v1", api_key="none", max_retries=0)
    with TemporaryFile("w+") as log:
        process = subprocess.Popen(list(map(str, command)), env=os.environ | variables, stdout=log, stderr=log)
        try:
            while not _answers(client):
                if process.poll() is not None:
                    log.seek(0)
                    raise RuntimeError(log.read()[-3000:])
                time.sleep(0.1)
            yield Server(client, process)
        finally:
            process.terminate()
            process.wait()
