"""`python -m gpudeck` is the `gpudeck` command."""

from gpudeck.console.main import script

raise SystemExit(script())
