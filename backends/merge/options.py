"""The merge backend as the engine sees it: its options, with their checks and dry run."""

from __future__ import annotations

from typing import Any

from gpudeck.backends.merge.declared_options import MergeOptions
from gpudeck.backends.protocol.backend import CheckContext


class Options(MergeOptions):
    """Checks and explains a merge. The planner loads numpy, so it is imported only for that."""

    def check(self, context: CheckContext) -> None:
        from gpudeck.backends.merge.preview import check

        super().check(context)
        check(self, context)

    def explain(self, context: CheckContext) -> dict[str, Any]:
        from gpudeck.backends.merge.preview import explain

        return explain(self, context)
