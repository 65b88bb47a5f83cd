"""Queues a Hydra multirun. Only `hydra_plugins.gpudeck_launcher` and its jobs import this."""
