"""Deletes all but the best and newest checkpoints of ended runs. In doubt, a checkpoint stays."""
