"""What fingers and the settings' `keys` know. Keys may be added; none listed here may move."""

import pytest

from gpudeck.console.tui.app import ConsoleApp
from gpudeck.console.tui.completing_field import CompletingField
from gpudeck.console.tui.screens.confirm import Confirm
from gpudeck.console.tui.screens.form import JobForm
from gpudeck.console.tui.screens.help import TOPICS
from gpudeck.console.tui.screens.kind_menu import KindMenu
from gpudeck.console.tui.screens.prompt import Prompt

# For each part of the console, the rest of each action's id, and its keys.
KEYS = {
    "job": """new=n new_kind=N cancel=x retry=r retry_stale=O hold=h pause=p edit=e remove=d
        metrics=m use=u stack=T attach=o tag=# note=i disk=B trim=C raise=+,= lower=- copy=y mend=M
        open_error=V checkpoints=L diff=W""",
    "dashboard": """details=enter search=/ zoom=z compare=c pipeline=P answers=A tile=t digest=D
        error=E""",
    "panel": "queue=1 gpus=2 log=3 memory=4 metrics=5",
    "queue": """mark=space mark_all=a fold=f fold_all=F flatten=v sort=s reverse=S roam=R enlarge=Z
        right=right left=left columns=| sort_by=>""",
    "pipeline": "fold=f details=enter",
    "gpus": """sort=s reverse=S tree=v right=right left=left terminate=x kill=K interrupt=I
        set_aside=b""",
    "log": "follow=f wrap=w right=right left=left next=n previous=N error=E earlier=[ later=]",
    "tiles": "search=/ zoom=z copy=y",
    "metrics": "log_scale=l smooth=s average=a write=w write_histories=W",
    "differences": "right=right left=left",
    "answers": "earlier=left later=right",
    "checkpoints": "copy=y,enter",
    "diff": "next=],n previous=[,N",
    "trim": "agree=y decline=n",
    "kind": "command=c train=t merge=m export=e eval=v file=f",
    "form": "more=ctrl+o command_line=ctrl+y save=ctrl+s reset=ctrl+l",
    "field": "next=ctrl+n previous=ctrl+p search=ctrl+r",
    "move": """down=j,down up=k,up page_down=pagedown,ctrl+d page_up=pageup,ctrl+u top=g,home
        bottom=G,end""",
    "screen": "next=tab previous=shift+tab back=escape palette=:,ctrl+p help=? leave=q",
}
# The keys that have no id, and so cannot be remapped.
FIXED_KEYS = {
    ConsoleApp: "ctrl+c ctrl+q ctrl+z",
    Confirm: "y Y n N q escape",
    JobForm: "escape down up tab shift+tab pagedown pageup",
    CompletingField: "down up enter escape",
    KindMenu: "escape q",
    Prompt: "escape",
}


@pytest.mark.parametrize("part", KEYS)
def test_an_action_keeps_its_id_and_its_keys(part):
    present = {each.id: each.key for bindings in TOPICS.values() for each in bindings}
    for entry in KEYS[part].split():
        name, _, keys = entry.partition("=")
        assert set(keys.split(",")) <= set(present[f"{part}.{name}"].split(",")), entry


@pytest.mark.parametrize("owner", FIXED_KEYS)
def test_a_question_or_a_form_keeps_its_keys(owner):
    present = {key for binding in owner.BINDINGS for key in binding.key.split(",")}
    assert set(FIXED_KEYS[owner].split()) <= present
