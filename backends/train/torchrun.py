"""Trains in several processes: both the side that starts them and the side that is started.

Each worker runs this same backend with the same options. How it ended comes back as a note in
the output folder, which every node shares.
"""

from __future__ import annotations

import json
import logging
import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from gpudeck.backends.outputs.staging import STAGING
from gpudeck.backends.protocol.paths import LAUNCHER
from gpudeck.backends.train.interruptions import OutOfMemory, Stopped
from gpudeck.backends.train.options import Options
from gpudeck.common.errors import UserError
from gpudeck.common.files import write_atomic

_NOTES = "GPUDECK_TRAIN_NOTES"  # set only for workers
_LOOPBACK = "127.0.0.1"


class Cluster(NamedTuple):
    """The processes and nodes that a job trains on."""

    processes: int  # on each node
    nodes: int
    node: int  # which of them this is


def cluster(processes: int | None) -> Cluster:
    """Return what this job was given, and hide any GPUs that a lone process is not to use."""
    environment = os.environ
    if processes is None and "GPUDECK_GPUS" in environment:
        processes = int(environment["GPUDECK_GPUS"])
    elif processes is None:
        import torch

        processes = torch.cuda.device_count()
    found = Cluster(
        max(1, processes),
        int(environment.get("GPUDECK_NODES", 1)),
        int(environment.get("GPUDECK_NODE_RANK", 0)),
    )
    if found.processes == 1:
        visible = environment.get("CUDA_VISIBLE_DEVICES", "0")
        environment["CUDA_VISIBLE_DEVICES"] = visible.partition(",")[0]
    if found.node:  # only the first node reports and uploads
        environment["RANK"] = str(found.node * found.processes)
    return found


def launch(options: Options, cluster: Cluster, output: Path, turn: int) -> dict[str, Any]:
    """Run the workers to their end. Return their result, or raise what stopped them."""
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    notes = output / STAGING / "workers" / str(turn)
    values = asdict(options)
    values = {**values.pop("trainer"), **values}
    command = [*_flags(cluster, turn), LAUNCHER, "train", json.dumps(values)]
    os.environ[_NOTES] = str(notes)
    # Saving may take long, and whoever sent the signal decides how long is too long.
    os.environ.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "3600")
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    try:
        with _first_node_leaves_last(cluster, turn):
            torchrun.run(torchrun.parse_args(command))
    except SignalException:
        raise Stopped from None
    except ChildFailedError as error:
        _raise_noted(notes)
        rank, failure = error.get_first_failure()
        # Its own traceback is in the log above, and torchrun's would only bury it.
        killed = failure.exitcode < 0
        how = f"was killed by {failure.signal_name()}" if killed else "failed"
        print(f"Training process {rank} {how}.", file=sys.stderr)
        sys.exit(128 - failure.exitcode if killed else 1)
    finally:
        del os.environ[_NOTES]
    if cluster.node:
        return {}
    result: dict[str, Any] = json.loads((notes / "0.json").read_bytes())["result"]
    return result


def is_worker() -> bool:
    """Say whether `launch` started this process."""
    return _NOTES in os.environ


def work(train: Callable[[], dict[str, Any]]) -> NoReturn:
    """Train as one of the workers, and leave a note of how it ended."""
    note: dict[str, Any]
    try:
        note = {"result": train()}
    except UserError as error:
        note = {"error": str(error), "cause": error.cause}
    except (OutOfMemory, Stopped) as error:
        note = {type(error).__name__: error.args}
    except RuntimeError:
        if not any(Path(os.environ[_NOTES]).glob("*.json")):
            raise
        note = {}  # only the lost connection to a worker that has said why it left
    rank = os.environ["RANK"]
    if rank == "0" or "result" not in note:
        os.makedirs(os.environ[_NOTES], exist_ok=True)
        write_atomic(f"{os.environ[_NOTES]}/{rank}.json", json.dumps(note))
    if "result" in note:
        import torch.distributed

        torch.distributed.destroy_process_group()
        sys.exit(0)
    # An orderly exit would wait for the other ranks, which may be waiting for this one.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(1)


def _raise_noted(notes: Path) -> None:
    for path in sorted(notes.glob("*.json")):
        note = json.loads(path.read_bytes())
        if "error" in note:
            raise UserError(note["error"], cause=note["cause"]) from None
        for outcome in (OutOfMemory, Stopped):
            if outcome.__name__ in note:
                raise outcome(*note[outcome.__name__]) from None


def _flags(cluster: Cluster, turn: int) -> list[str]:
    flags = [
        f"--nproc-per-node={cluster.processes}",
        f"--nnodes={cluster.nodes}",
        f"--node-rank={cluster.node}",
    ]
    if cluster.nodes > 1:
        address, port = _meeting_point(turn)
        return [*flags, f"--master-addr={address}", f"--master-port={port}"]
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    here = [f"--master-addr={_LOOPBACK}", f"--local-addr={_LOOPBACK}"]
    return [*flags, *here, f"--master-port={_free_port()}"]


def _meeting_point(turn: int) -> tuple[str, int]:
    """Return the address and the port at which the nodes meet.

    The port is new each turn, or a quick node would meet the first node's previous turn.
    """
    return os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]) + turn


@contextmanager
def _first_node_leaves_last(cluster: Cluster, turn: int) -> Iterator[None]:
    """Keep torchrun's store open until every node has passed its exit barrier.

    torchrun closes it once the first node has passed, and a slower node then prints a traceback
    in the log of a job that succeeded. Stores on one port in one process share their server.
    """
    from torch.distributed import DistError, TCPStore

    patience = timedelta(seconds=30)
    if cluster.nodes == 1:
        yield
    elif cluster.node:
        yield
        with suppress(DistError):
            TCPStore(*_meeting_point(turn), timeout=patience).set(f"left/{cluster.node}", "")
    else:
        store = TCPStore(*_meeting_point(turn), is_master=True, multi_tenant=True)
        yield
        with suppress(DistError):
            store.wait([f"left/{node}" for node in range(1, cluster.nodes)], patience)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((_LOOPBACK, 0))
        return int(probe.getsockname()[1])
