"""This package reads a job's shell text, and adds our checks to it before it runs."""
