"""Turns what a user asks for into checked jobs in the store. Start with `intake.py`."""
