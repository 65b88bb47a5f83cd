"""Asks the machine about its GPUs, memory and processes."""
