"""Loads a model and scores it, for `eval` and for training's own evaluation."""
