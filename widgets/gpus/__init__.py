"""Draws the GPUs and who holds them."""
