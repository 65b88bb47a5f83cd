"""Watches over a running attempt, each of which gives one sort of warning."""
