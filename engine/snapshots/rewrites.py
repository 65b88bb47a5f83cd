"""Recognises shell text that rewrites the work tree, so that the code it runs is not known."""

import re

_REWRITES_TREE = re.compile(
    r"\bgit\s+(-[Cc]\s+\S+\s+)*"
    r"(checkout|switch|pull|reset|restore|apply|cherry-pick|merge|rebase)(?![\w-])"
    r"|\bpatch\s+-p|(^|[;&|])\s*patch\s"
    r"|\bfind\b.*\.py\b.*\b(sed|perl)\s+-\w*i\b"
)


def rewrites_tree(text: str) -> bool:
    """Say whether this shell text changes code that it does not name, as `git checkout` does."""
    return bool(_REWRITES_TREE.search(text))
