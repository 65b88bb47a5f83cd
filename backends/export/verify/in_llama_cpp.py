"""Runs a GGUF file in llama-server, which listens on a private socket and no port."""

from __future__ import annotations

import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from gpudeck.backends.export.programs import find_program
from gpudeck.backends.export.verify.agreement import TOP, Prediction
from gpudeck.backends.weights.tensors import Array
from gpudeck.backends.weights.thread_pool import default_threads
from gpudeck.common.errors import UserError

TIMEOUT = 1800  # seconds for a large model to load, or to answer

# Settings go by the environment, where a release that lacks one passes over it. A flag would fail.
_ALWAYS = {"CTX_SIZE": "512", "N_PARALLEL": "1", "JINJA": "0", "CHAT_TEMPLATE": "chatml"}
# The file is on trial, not the runtime's own savings.
_EXACT = {"CACHE_TYPE_K": "f32", "CACHE_TYPE_V": "f32", "FLASH_ATTN": "off"}


class LlamaServer:
    """A client of one running llama-server."""

    def __init__(self, address: str) -> None:
        self._address = address

    def tokenize(self, text: str) -> list[int]:
        return list(self.ask("/tokenize", {"content": text, "add_special": True})["tokens"])

    def predict(self, prompts: Sequence[list[int]]) -> list[Prediction]:
        """Return the prediction at each position of each prompt."""
        return [self._next(ids[:end]) for ids in prompts for end in range(1, len(ids) + 1)]

    def embed(self, ids: list[int]) -> Array:
        """Return a row for each token, or one row where the file pools them."""
        return np.array(self.ask("/embedding", {"content": ids})[0]["embedding"])

    def ask(self, path: str, request: object = None) -> Any:
        with closing(HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(TIMEOUT)
            connection.sock.connect(self._address)
            body = None if request is None else json.dumps(request)
            connection.request("POST" if body else "GET", path, body)
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        if response.status != 200:
            raise HTTPException(text[:300])
        return json.loads(text)

    def _next(self, ids: list[int]) -> Prediction:
        request = {"prompt": ids, "n_predict": 1, "n_probs": TOP, "temperature": 0}
        # The server reports nothing for a token that is half a character. The probabilities are
        # from before sampling, so a grammar can steer it to a whole one without changing them.
        answer = self.ask("/completion", {**request, "grammar": "root ::= [a-z]"})
        top = answer["completion_probabilities"][0]["top_logprobs"]
        return Prediction(*(np.array([token[key] for token in top]) for key in ("id", "logprob")))


@contextmanager
def serving(file: Path, settings: Mapping[str, str] = _EXACT) -> Iterator[LlamaServer]:
    """Run llama-server on a GGUF file for the length of the block, and yield its client.

    `settings` are its environment's variables, without `LLAMA_ARG_` before them.
    """
    # Under /tmp, as a socket's path is short and a network file system cannot hold one.
    with TemporaryDirectory(dir="/tmp") as folder, open(f"{folder}/log", "w+b") as log:
        address = f"{folder}/llama.sock"
        command = [find_program("llama-server"), "--model", str(file), "--host", address]
        command += ["--threads", str(_threads()), "--no-warmup"]
        environment = environment_with({**_ALWAYS, **settings})
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        try:
            server = LlamaServer(address)
            _wait_until_ready(server, process)
            yield server
        except (OSError, HTTPException) as error:
            said = Path(log.name).read_text(errors="replace")
            raise cannot_run(command[0], said, str(error)) from None
        finally:
            process.kill()
            process.wait()


def serving_embeddings(file: Path, **settings: str) -> AbstractContextManager[LlamaServer]:
    """Run llama-server as `serving` does, to be asked for embeddings."""
    return serving(file, {**_EXACT, "EMBEDDINGS": "1", **settings})


def environment_with(settings: Mapping[str, str]) -> dict[str, str]:
    """Return our environment with these settings for llama.cpp, and none of the user's own."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith("LLAMA_")}
    return kept | {f"LLAMA_ARG_{key}": value for key, value in settings.items()}


def cannot_run(program: str, log: str, otherwise: str) -> UserError:
    """Return the error for a file that a program failed on, with the reason from its log."""
    reason = next((line for line in log.splitlines() if re.search("error|failed", line)), otherwise)
    return UserError(
        f"llama.cpp cannot run the file, so the export was not kept: {reason.strip()}\n"
        f"If the model is newer than {program}, update llama.cpp.",
        cause="exception",
    )


def _threads() -> int:
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return int(wanted) if wanted.isdecimal() else default_threads()


def _wait_until_ready(server: LlamaServer, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + TIMEOUT
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError, HTTPException):
            server.ask("/health")
            return
        time.sleep(0.02)
    raise OSError("llama-server did not start")
