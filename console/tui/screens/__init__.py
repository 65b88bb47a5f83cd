"""Holds the screens of the console. Each joins widgets to the deck."""
