"""The daemon: its process, its passes, and the steps that belong to no target."""
