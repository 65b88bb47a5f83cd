"""Finds the values that a form offers, from this machine's disks and the deck alone."""
