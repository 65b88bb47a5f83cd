"""Programs that really hang. Each makes some steps first."""

import sys
from pathlib import Path

STEPS = """\
def steps(first=1, last=20):
    for step in range(first, last + 1):
        print(f"step {step}/100 loss {1 / step:.4f}", flush=True)
"""
BUSY_LOOP = f"""{STEPS}
def spin():
    while True: pass  # here

steps()
spin()
"""
# Rank 1 waits in a barrier that the others never come to.
DISAGREEING_RANKS = f"""{STEPS}
import os, sys, torch, torch.distributed as dist

def reduce():
    dist.all_reduce(torch.ones(1))  # reducing

def wait():
    dist.barrier(others)  # waiting

def main(rank):
    global others
    dist.init_process_group("gloo", "file://" + os.path.abspath("store"), rank=rank, world_size=2)
    others = dist.new_group()
    dist.barrier()
    if rank == 0:
        steps()
    wait() if rank == 1 else reduce()

if __name__ == "__main__":
    if "RANK" in os.environ:
        main(int(os.environ["RANK"]))
    else:
        torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
"""
# The workers are forked while the lock is held, so it is never released in them.
DEADLOCKED_LOADER = f"""{STEPS}
import threading, torch.utils.data

lock = threading.Lock()

class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        with lock:  # loading
            return index

def train():
    with lock:
        loader = torch.utils.data.DataLoader(Data(), num_workers=2, multiprocessing_context="fork")
        batches = iter(loader)
    steps()
    next(batches)  # fetching

train()
"""


def script(text, name="train.py"):
    """The command that runs this text, from a file in the working folder."""
    Path(name).write_text(text)
    return [sys.executable, name]


def line_of(text, comment):
    return next(n for n, line in enumerate(text.split("\n"), 1) if line.endswith(f"# {comment}"))
