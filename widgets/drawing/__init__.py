"""Holds what widgets draw with: lines of styled text, gauges, and a canvas."""
