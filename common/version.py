"""Holds the version of gpudeck, which the build also reads."""

VERSION = "0.2.0"
