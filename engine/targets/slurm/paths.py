"""Where a deck keeps what concerns Slurm."""

from gpudeck.engine.home import DeckFolder


def slurm_folder(deck: DeckFolder) -> str:
    """Return the folder for batch scripts' output, and for what is read of unmanaged jobs."""
    return f"{deck.path}/slurm"


def news_folder(deck: DeckFolder) -> str:
    """Return the folder in which a compute node leaves an empty file for a job that has changed."""
    return f"{slurm_folder(deck)}/news"


def unmanaged_list(deck: DeckFolder) -> str:
    """Return the file in which a running daemon lists the user's other Slurm jobs."""
    return f"{slurm_folder(deck)}/unmanaged.json"
