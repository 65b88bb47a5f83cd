"""Where a deck keeps what concerns Slurm."""

from gpudeck.engine.home import DeckFolder


def slurm_folder(deck: DeckFolder) -> str:
    """Return the folder for batch scripts' output, and for what is read of plain jobs."""
    return f"{deck.path}/slurm"


def news_folder(deck: DeckFolder) -> str:
    """Return the folder in which a compute node leaves an empty file for a job that has changed."""
    return f"{slurm_folder(deck)}/news"


def plain_list(deck: DeckFolder) -> str:
    """Return the file in which the user's plain Slurm jobs are listed."""
    return f"{slurm_folder(deck)}/plain.json"
