"""Lists the watches that an attempt gets."""

from gpudeck.engine.jobs.record import Record
from gpudeck.engine.settings.config_file import Settings
from gpudeck.engine.supervisor.watches.watch import Watch


def watches_for(record: Record, settings: Settings) -> list[Watch]:
    return []
