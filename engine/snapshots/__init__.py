"""Lets a job run in its real folder, with the code as it was when it was queued."""
