"""A small network that learns to predict the next character of Python's own manual.

As a script it takes RATE DECAY WIDTH SECONDS, and spreads its steps over that many seconds, as a
larger model would. Each step adds a byte to the file `steps`.
"""

import sys
import time
from collections.abc import Iterator
from functools import cache
from pydoc_data.topics import topics

import numpy as np

STEPS, EVERY, BATCH, CONTEXT, SYMBOLS, EMBEDDING = 400, 20, 64, 4, 96, 8


@cache
def _examples() -> tuple[np.ndarray, np.ndarray]:
    text = " ".join(" ".join(topics[name] for name in sorted(topics)).split())[:60_000]
    codes = np.frombuffer(text.encode("ascii", "ignore"), np.uint8).astype(int) - 32
    windows = np.lib.stride_tricks.sliding_window_view(codes, CONTEXT + 1)
    return windows[:-6000], windows[-6000::3]


def train(rate: float, decay: float, width: int) -> Iterator[tuple[int, float | None]]:
    """Train with AdamW, and yield each step with the loss on held-out text, if it was measured."""
    training, held_out = _examples()
    random = np.random.default_rng(0)
    shapes = (SYMBOLS, EMBEDDING), (CONTEXT * EMBEDDING, width), (width, SYMBOLS)
    weights = [random.normal(0, n**-0.5, (n, m)).astype(np.float32) for n, m in shapes]
    means, squares = ([np.zeros_like(w) for w in weights] for _ in range(2))

    def forward(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        inputs = weights[0][rows[:, :-1]].reshape(len(rows), -1)
        hidden = np.maximum(inputs @ weights[1], 0)
        logits = hidden @ weights[2]
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return inputs, hidden, odds / odds.sum(1, keepdims=True)

    for step in range(1, STEPS + 1):
        rows = training[random.integers(len(training), size=BATCH)]
        inputs, hidden, error = forward(rows)
        error[range(BATCH), rows[:, -1]] -= 1
        inner = error @ weights[2].T * (hidden > 0)
        embedding = np.zeros_like(weights[0])
        np.add.at(embedding, rows[:, :-1], (inner @ weights[1].T).reshape(BATCH, CONTEXT, -1))
        gradients = embedding, inputs.T @ inner, hidden.T @ error
        for weight, gradient, mean, square in zip(weights, gradients, means, squares, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            scale = np.sqrt(square / (1 - 0.999**step)) + 1e-8
            weight -= rate * (mean / (1 - 0.9**step) / scale + decay * weight)
        if step % EVERY:
            yield step, None
        else:
            right = forward(held_out)[2][range(len(held_out)), held_out[:, -1]]
            yield step, round(float(-np.log(right + 1e-30).mean()), 4)


if __name__ == "__main__":
    rate, decay, width, seconds = map(float, sys.argv[1:])
    with open("steps", "ab", buffering=0) as counter:
        for step, loss in train(rate, decay, int(width)):
            counter.write(b".")
            if loss is not None:
                print(f"step {step}/{STEPS} val_loss {loss}", flush=True)
            time.sleep(seconds / STEPS)
