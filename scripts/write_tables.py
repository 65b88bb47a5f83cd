"""Writes the manual's tables of options, keys and settings from their declarations.

Run it with the project's Python after changing a declaration. In each page it replaces what
follows the line `MARK`, or the one table under `TABLE_MARK`, and leaves the rest as it is.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gpudeck.backends.data.source import DataOptions
from gpudeck.backends.inference.model_options import ModelOptions
from gpudeck.backends.outputs.upload import HubOptions
from gpudeck.backends.protocol.backend import KINDS, BackendOptions, options_class
from gpudeck.common.options import declared
from gpudeck.console.cli.arguments import FILTERS, HELP, JSON, Flag, flags_of
from gpudeck.console.cli.commands import COMMAND_NAMES, load
from gpudeck.console.cli.queuing import JOB_FLAGS, QUEUE_FLAGS
from gpudeck.console.cli.search_flags import SEARCH_FLAGS
from gpudeck.console.tui.screens.help import TOPICS
from gpudeck.engine.experiments.prune_rule import PruneRule
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.search.settings import SearchOptions
from gpudeck.engine.settings.config_file import Settings
from gpudeck.engine.settings.notifications import Notifications
from gpudeck.engine.settings.targets import SlurmConfig
from gpudeck.widgets.keys import labels

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- scripts/write_tables.py writes the rest of this page. Edit the declarations. -->\n"
TABLE_MARK = "<!-- scripts/write_tables.py writes this table. Edit the declarations. -->\n"
# A default that depends on something else is told at the end of the option's help.
_TOLD_DEFAULT = re.compile(r" \(default: (.*)\)$|; default:? (.*)$")


def prose(text: str) -> str:
    """Escape what Markdown would take for markup, outside spans of code."""
    return re.sub(r"(`[^`]*`)|([*<$\[\\])", lambda found: found[1] or f"\\{found[2]}", text)


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table, without the columns that no row fills."""
    rows = list(rows)
    filled = [index for index in range(len(titles)) if any(row[index] for row in rows)]
    head, *body = (
        "| " + " | ".join(row[index].replace("|", "\\|") for index in filled) + " |"
        for row in (titles, *rows)
    )
    return "\n".join([head, "|---" * len(filled) + "|", *body])


def explained(name: str, help: str, owner: Any) -> tuple[str, str]:
    """Return an option's meaning and its default. `owner` is the class that may declare it."""
    if told := _TOLD_DEFAULT.search(help):
        return prose(help[: told.start()]), prose(told[1] or told[2])
    option, value = declared(owner).get(name), getattr(owner, name, None)
    if option is None or value is False or not isinstance(value, str | int | float) or value == "":
        return prose(help), ""
    return prose(help), f"`{option.to_text(value)}`"


def flag_table(flags: Iterable[Flag], owner: Any = object) -> str:
    def row(flag: Flag) -> tuple[str, ...]:
        label = f"`{f'{flag.spelling} {flag.metavar}'.strip()}`{'…' * flag.repeat}"
        others = [f"`-{flag.short}`"] * bool(flag.short)
        others += [f"`--{alias.replace('_', '-')}`" for alias in flag.aliases]
        return label, *explained(flag.name, flag.help, owner), ", ".join(others)

    return table(("Option", "Meaning", "Default", "Also written"), map(row, flags))


def _added_by(owner: type, base: type) -> list[Flag]:
    return [flag for flag in flags_of(owner) if flag not in flags_of(base)]


# The flags that several commands share, each with the class that holds their defaults.
SHARED: dict[str, tuple[Sequence[Flag], type]] = {
    "Job options": (JOB_FLAGS, JobOptions),
    "Sweep options": ([f for f in QUEUE_FLAGS if f.name not in ("follow", "json")], object),
    "Filters": (FILTERS, object),
    "Data options": (flags_of(DataOptions), DataOptions),
    "Model options": (_added_by(ModelOptions, DataOptions), ModelOptions),
    "Hub options": (_added_by(HubOptions, BackendOptions), HubOptions),
}


def command_section(name: str) -> Iterator[str]:
    """Yield a command's paragraphs. A shared set that it takes most of is linked, not listed."""
    command = load(name)
    own = [flag for flag in command.all_flags() if flag not in (HELP, JSON)]
    also = []
    for title, (flags, _) in SHARED.items():
        lacking = [f"`{flag.spelling}`" for flag in flags if flag not in own]
        if len(lacking) < len(flags) / 2:
            own = [flag for flag in own if flag not in flags]
            heading = next((h for h in command.more_flags if h.startswith(title)), title)
            link = f"the [{heading.lower().replace(',', '')}](#{title.lower().replace(' ', '-')})"
            also.append(f"{link} (without {', '.join(lacking)})" if lacking else link)
    also += ["`--json`"] * (JSON in command.all_flags())
    yield f"### {name}"
    usage = f"gpudeck {name} {command.usage}".strip()
    yield f"`{usage}`: {prose(f'{command.summary}. {command.notes}')}".strip()
    if own:
        yield flag_table(own, options_class(name) if name in KINDS else object)
    if also:
        listed = " and ".join(filter(None, (", ".join(also[:-1]), also[-1])))
        yield f"It {'also ' * bool(own)}takes {listed}."


def options() -> Iterator[str]:
    for title, (flags, owner) in SHARED.items():
        yield from (f"## {title}", flag_table(flags, owner))
    yield "## Commands"
    for name in COMMAND_NAMES:
        yield from command_section(name)


def keys() -> Iterator[str]:
    for title, bindings in TOPICS.items():
        rows = [
            (" ".join(f"`{key}`" for key in labels(each, {})), prose(each.tooltip), f"`{each.id}`")
            for each in bindings
            if each.id
        ]
        yield from (f"## {title}", table(("Key", "Action", "Id"), rows))


def key_rows(owner: type) -> list[tuple[str, str, str]]:
    return [(f"`{key}`", *explained(key, o.help, owner)) for key, o in declared(owner).items()]


def settings() -> Iterator[str]:
    for title, owner in (
        ("All settings", Settings),
        ("Slurm targets", SlurmConfig),
        ("Notifications", Notifications),
    ):
        yield from (f"## {title}", table(("Key", "Meaning", "Default"), key_rows(owner)))


def prune_keys() -> str:
    return table(("Key under `prune`", "Meaning", "Default"), key_rows(PruneRule))


def search_keys() -> str:
    flags = {f"`{f.name.removeprefix('search_')}`": f"`{f.spelling}`" for f in SEARCH_FLAGS}
    rows = [(*row, flags.get(row[0], "")) for row in key_rows(SearchOptions)]
    return table(("Key under `search`", "Meaning", "Default", "Flag"), rows)


ENDINGS: dict[str, Callable[[], Iterator[str]]] = {
    "options.md": options,
    "keys.md": keys,
    "settings.md": settings,
}
TABLES: dict[str, Callable[[], str]] = {"experiments.md": prune_keys, "search.md": search_keys}
PAGES = (*ENDINGS, *TABLES)


def current_text(name: str) -> str:
    """Return a page as it should be: its own prose, with today's tables."""
    written = (DOCS / name).read_text(encoding="utf-8")
    if name in ENDINGS:
        return written.partition(MARK)[0] + MARK + "".join(f"\n{p}\n" for p in ENDINGS[name]())
    before, after = written.split(TABLE_MARK)
    after = re.sub(r"\A\n(\|.*\n)*", "", after)
    return f"{before}{TABLE_MARK}\n{TABLES[name]()}\n{after}"


if __name__ == "__main__":
    for page in PAGES:
        (DOCS / page).write_text(current_text(page), encoding="utf-8")
