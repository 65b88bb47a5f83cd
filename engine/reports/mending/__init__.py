"""Turns the advice on a failure into job options."""
