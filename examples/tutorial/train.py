"""Stands in for your training script: a small classifier that knows nothing of gpudeck."""

import argparse

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--steps", type=int, default=300)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--log-every", type=int, default=100)
args = parser.parse_args()

FEATURES, CLASSES, BATCH = 64, 10, 32
world = np.random.RandomState(0)
centres = world.normal(scale=0.3, size=(CLASSES, FEATURES))


def draw(random, count):
    labels = random.randint(CLASSES, size=count)
    return centres[labels] + random.normal(size=(count, FEATURES)), np.eye(CLASSES)[labels]


def loss_and_gradient(weights, inputs, targets):
    logits = inputs @ weights
    log_odds = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    loss = -(log_odds * targets).sum() / len(inputs)
    return loss, inputs.T @ (np.exp(log_odds) - targets) / len(inputs)


held_out = draw(world, 1000)
batches = np.random.RandomState(1 + args.seed)
weights, losses = np.zeros((FEATURES, CLASSES)), []
for step in range(1, args.steps + 1):
    loss, gradient = loss_and_gradient(weights, *draw(batches, BATCH))
    weights -= args.lr * gradient
    losses.append(loss)
    if step % args.log_every == 0:
        val_loss, _ = loss_and_gradient(weights, *held_out)
        print(f"step {step}/{args.steps} loss {np.mean(losses):.3f} val_loss {val_loss:.3f}")
        losses.clear()
