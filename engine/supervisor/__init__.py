"""Runs and watches one attempt of a job, in a process that outlives the daemon."""
