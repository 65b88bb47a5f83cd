"""Names how much of a log is read, for a job that has no supervisor to read all of it."""

from typing import Literal

# "glance": only its end. "close": all of a short log, and a skim of a long one.
Depth = Literal["glance", "close", "whole"]
