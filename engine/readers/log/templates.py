"""Works out, once for each wording, what its labels say of each slot.

Labels only narrow the choice. Which slot is the step is for `families.py`, which sees them move.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from gpudeck.engine.readers.log.labels import (
    Counts,
    counted_by,
    listed_names,
    name_in,
    names_only_a_split,
    phrase_before,
    split_after,
)
from gpudeck.engine.readers.log.slots import Numbers
from gpudeck.engine.readers.metrics.names import (
    is_held_out,
    is_score,
    is_setting,
    is_training_loss,
    measure_of,
    training_loss,
    words,
)

_NOT_A_REPORT = re.compile(
    r"(?:namespace|arguments|config|args)\(|(?:^| )--[a-z]|\bfile \"|^wandb: "
    r"|(?:error|warning): +[a-z]{4}|(?<![\w/])step[=:] ?\?"
)
_TIMED_STEP = re.compile(r"(?<![\w/])step[=:] ?0(?: |$)")
_LEVEL = re.compile(r"\b(?:info|debug|warning)\b")
_SOURCE = re.compile(r"(?:\.(?:py|cpp|cc|cu|h)\W{0,3}(?:line\W{0,2})?|\bline:?) *$")
_FUNCTION = re.compile(r"\w:(\w+):$")  # as in `trainer:after_iter:260`
# What follows such a word is not where the run is now.
_ELSEWHERE = re.compile(
    r"\b(?:best|resum\w+|load(?:ed|ing)?|restor\w+|every|until|improved|previous|lowest|highest"
    r"|higher|better)\b"
)
_OF = re.compile(r"k?[\])]? *\(?(?:/|of|out of) *[\[(]? *")
_END_OF_AN_ASIDE = re.compile(r"[a-z ]{0,20}\) ?[:=] *")
_ARROWS = ("->", "-->", "→")
_MEAN = re.compile(r"%? *\( *(?:avg[:=]? *)?")
_UNIT = re.compile(r" ?(?:%|[mnu]?s\b|secs?\b|seconds|min\b|minutes|hours|[kmg]i?b\b|it/s|s/it)")
_TIME_UNIT = re.compile(r" ?\(?(?:m?s|secs?|seconds|m|mins?|minutes|h|hours)\b")
_MAY_BE_TIMES = frozenset(("cost", "total", "overall"))
_GLUED = re.compile(r"(?!(?:ms|s|sec|[gm]i?b|g|db|epoch|step|iter)\b)[a-z_]|\.[a-z]{2}|/[a-z]")
_ORDINAL = re.compile(r"^ ?(?:th|st|nd|rd)\b")
_SUFFIX = re.compile(r"(?: ?(?:th|st|nd|rd)\b)? ?([a-z]+(?: [a-z]+)?)(?:$|[,:;.|()\]]| [^\s:=])")
_NAME_AFTER = re.compile(r"%? ([a-z][\w/@-]*(?: [a-z][\w/@-]*)?)[ ,;|.]*")
_WORD_VALUE = re.compile(r"\w(?:=|['\"]?: )(?:true|false|none)\b|\w=['\"]?[a-z/]{3}[\w/.-]*['\"]?,")
_RANK = re.compile(r"(?:\b(?:rank|gpu|worker|process|proc|device|cuda|node)|^\[default)[ _:=]*$")
_NAMED_RANK = re.compile(r"\b(?:rank|gpu|default)_?(\d+)")
_OTHER_COUNTS = frozenset(
    "fold seed run trial split task class layer shard file stage phase pid patience counter "  # noqa: SIM905
    "size time elapsed mem memory".split()
)
_NEVER_METRICS = frozenset(("size", "seed", "workers", "fold", "bs"))
_OF_NO_SPLIT = frozenset(
    ("train", "training", "lr", "learning", "time", "elapsed", "remaining", "best")
)
_STARTS = re.compile(r"\b(?:start\w*|begin\w*|running)\b")
_ENDS = re.compile(r"\b(?:end\w*|done|finish\w*|complet\w*|took|takes|sav\w+)\b")
_TALK = re.compile(r"\b(?!eta|elapsed|done|complete|finished|remaining|time|train)[a-z]{3}")


class Counter(NamedTuple):
    """A slot that may hold a step or an epoch."""

    slot: int
    label: str
    counts: Counts
    total: int | None = None  # the slot of its total
    sure: bool = False  # its looks suffice, before it has been seen to rise
    thousands: bool = False  # as in `step:12K`


class Measure(NamedTuple):
    """A slot that holds a named value."""

    slot: int
    name: str
    mean: int | None = None  # the slot of its running mean, as in `0.41 (0.52)`
    out_of: int | None = None  # the slot that it is divided by, as in `9850/10000`
    scale: int = 1


class Template:
    """Holds what the labels of one wording say. `numbers` are those of its first line."""

    def __init__(self, wording: Sequence[str], numbers: Numbers) -> None:
        self.counters: list[Counter] = []
        self.measures: list[Measure] = []
        self.rank_slot: int | None = None
        self.split_first = False  # a held-out split is named before the counters end
        self.says_train = False
        self.recurs: str | None = None  # what precedes each count, if it holds several reports
        self._again: str | None = None
        self._split = ""
        self._settings = 0
        self._measured = False  # a measurement has come, after which an unnamed count is none
        self._waiting_name = ""  # as in `loss at step 10: 0.3`
        self._wording, self._numbers = list(wording), numbers
        if list(wording[:2]) == ["", ":\tlearn: "]:  # CatBoost does not label its count
            self._wording[0] = "iteration "
        whole = "0".join(wording)
        named_rank = _NAMED_RANK.search(" ".join(wording))
        self.rank = named_rank[1] if named_rank else None
        start = self._after_prefix()
        self.text = "\0".join(self._wording[start:])
        if not _NOT_A_REPORT.search(whole):
            self._read_slots(start)
        if not any(counter.counts for counter in self.counters) and _TIMED_STEP.search(whole):
            self.measures = []  # a summary of a whole run
        opening = self._wording[start : self.counters[0].slot + 1] if self.counters else []
        self.opening = "".join(filter(str.isalpha, "".join(opening)))
        names = [measure.name for measure in self.measures]
        scores = [name for name in names if is_score(name)]
        self.scored = bool(scores)
        self.loss = training_loss(names, counted=bool(self.counters))
        self.held_out = not self.loss and (
            all(map(is_held_out, scores)) if scores else self.split_first
        )
        self.like_settings = bool(_WORD_VALUE.search(whole)) or self._settings > 2
        in_a_loop = any(counter.counts and counter.total for counter in self.counters)
        self.measured = self._measured and (self.scored or in_a_loop or not self._settings)
        self.starts, self.ends = bool(_STARTS.search(self.text)), bool(_ENDS.search(self.text))
        self.bare = bool(self.counters) and not _TALK.search(self._after(self.counters[-1]))

    def _after_prefix(self) -> int:
        """Take a logger's own fields off the wording, and return the first slot after them."""
        for index, text in enumerate(self._wording[:8]):
            if level := _LEVEL.search(text):
                self._wording[index] = text[level.end() :]
                return index
            if index < len(self._numbers) and counted_by(phrase_before(text)):
                break
        return 0

    def _after(self, counter: Counter) -> str:
        return " ".join(self._wording[(counter.total or counter.slot) + 1 :])

    def _read_slots(self, start: int) -> None:
        wording, numbers = self._wording, self._numbers
        slot = start
        while slot < len(numbers):
            before = wording[slot]
            if (numbers[slot] or "").isdigit() and _ends_in_a_source(before[-60:]):
                # Before it stand a logger's own fields, such as a thread's id.
                self.counters = [counter for counter in self.counters if counter.counts]
                slot += 1
                continue
            if self.recurs:
                return
            self._deal_out_names(slot)
            self._put_names_first(slot)
            before = wording[slot]
            if name := self._name_before_an_aside(slot):
                wording[slot + 1] = f"{name}: "
                slot += 1
                continue
            if not (self.counters or self.measures) and _ELSEWHERE.search(before):
                return
            self._split = split_after(before, self._split)
            self.says_train |= self._split == "train"
            paired = slot + 1 < len(numbers) and _OF.fullmatch(wording[slot + 1])
            second = slot + 1 if paired and numbers[slot + 1] is not None else None
            if (number := numbers[slot]) is not None:
                self._read_slot(slot, number, second)
            slot = (second or slot) + 1

    def _deal_out_names(self, slot: int) -> None:
        """Put each name of a list before its own value, as in `acc, loss: 0.9, 0.3`."""
        wording = self._wording
        gaps = [gap.strip() for gap in wording[slot + 1 : min(slot + 9, len(self._numbers))]]
        if not gaps or gaps[0] not in ("", ",", "/", "and"):
            return
        rest, names = listed_names(wording[slot])
        if len(names) == 1 + len([*takewhile(gaps[0].__eq__, gaps)]):
            wording[slot : slot + len(names)] = [f", {name}: " for name in names]
            wording[slot] = rest + wording[slot]

    def _put_names_first(self, slot: int) -> None:
        """Move each name before its value, if the rest of a line is like `0.3 loss 0.9 acc`."""
        wording = self._wording
        if "." not in (self._numbers[slot] or "") or not 1 < len(self._numbers) - slot < 9:
            return
        names = [found[1] for text in wording[slot + 1 :] if (found := _NAME_AFTER.fullmatch(text))]
        if len(names) < len(self._numbers) - slot or not is_score(names[0]):
            return
        if not (self._waiting_name or phrase_before(wording[slot])):
            wording[slot:] = [*(f", {name}: " for name in names), ""]

    def _name_before_an_aside(self, slot: int) -> str:
        """Return the text up to a score whose value is not the next number, but the one after.

        So it is in `loss (last 100): 0.3`, `loss: 0.4 -> 0.3` and, after a counter, `loss 2: 0.3`.
        """
        if slot + 1 == len(self._numbers):
            return ""
        before, after = self._wording[slot], self._wording[slot + 1].strip()
        if (self._numbers[slot] or "").isdigit():
            is_passed = after == ":" and before[-2:-1].isalpha() and bool(self.counters)
        else:
            is_passed = after in _ARROWS and "." in (self._numbers[slot + 1] or "")
        if is_passed and is_score(name_in(phrase_before(before))):
            return before
        name, _, aside = self._wording[slot].rpartition("(")
        if not _END_OF_AN_ASIDE.fullmatch(self._wording[slot + 1]):
            return ""
        is_plain = ")" not in aside and not counted_by(phrase_before(aside))
        return name if is_plain and is_score(name_in(phrase_before(name))) else ""

    def _read_slot(self, slot: int, number: str, second: int | None) -> None:
        before, after = self._wording[slot], self._wording[(second or slot) + 1]
        last = (second or slot) + 1 == len(self._numbers)
        in_a_list = (after == "," and not last and "[" not in before) or (
            before == "," and not self.counters
        )
        if in_a_list and (self.counters or self.measures or phrase_before(before)):
            return  # or it has a decimal comma
        if self.measures and self.measures[-1].slot == slot - 1 and _MEAN.fullmatch(before):
            if second is None and after.lstrip("% ").startswith(")"):
                self.measures[-1] = self.measures[-1]._replace(mean=slot)
            return
        whole = number.replace(",", "").isdigit()
        if whole and _RANK.search(before):
            self.rank_slot = slot
            return
        phrase = phrase_before(before)
        if whole and second is None and self._numbers_a_score(slot, name := name_in(phrase)):
            self.counters.append(Counter(slot, "", Counts.UNKNOWN))
            self._waiting_name = name
            return
        suffix = _SUFFIX.match(after if last else f"{after.rstrip(' :=#[(')}\0")
        if not self._read_counter(slot, whole, second, phrase, suffix[1].split() if suffix else []):
            name = name_in(phrase, before)
            if not name and not re.search(r"[a-z]", re.sub(r"\b(?:is|was)\b", "", before)):
                name = self._waiting_name or (suffix[1] if suffix and is_score(suffix[1]) else "")
            self._waiting_name = ""
            if name and not _GLUED.match(after):
                self._read_measure(slot, name, whole, second)

    def _numbers_a_score(self, slot: int, name: str) -> bool:
        """Return whether a count stands between a name and its value, as in `loss 120: 0.3`."""
        value = "".join(filter(None, self._numbers[slot + 1 : slot + 2]))
        is_first = not (self.counters or self.measures) and self._wording[slot].endswith(f"{name} ")
        is_next = "." in value and self._wording[slot + 1].strip() in ("", ":")
        return is_first and is_next and is_score(name)

    def _read_counter(
        self, slot: int, whole: bool, total: int | None, phrase: list[str], suffix: list[str]
    ) -> bool:
        """Note a slot that may count, and return True if it can be nothing else."""
        before, after = self._wording[slot], self._wording[(total or slot) + 1]
        counts, label = counted_by(phrase), phrase[-1] if phrase else ""
        after = _ORDINAL.sub("", after)
        glued = re.match(r"[a-z]+", after)
        following = [glued[0]] if glued else [] if is_score(name_in(phrase)) else suffix
        if following[:1] in (["training"], ["train"]):
            following = following[1:]
        if not counts and whole and (counts := counted_by(following[:1])):
            label, after = following[0], ""
        if counts and not whole and any(map(is_score, phrase)):
            return False  # `mean loss in this epoch: 0.3`
        thousands = bool(counts) and bool(re.match(r"k\b", self._wording[slot + 1]))
        if _UNIT.match(after) or (_GLUED.match(after) and not thousands):
            return False
        if counts and (whole or thousands or counts == Counts.EPOCH):
            if self.measures and _ELSEWHERE.search(f"{self.measures[-1].name} {before}"):
                return True
            if after == " to " and slot + 1 < len(self._numbers):
                return True  # the start of a range
            if any(counter.label == label for counter in self.counters):
                self._again = self._again or (self._opening(label) if self.measures else None)
                return True
            sure = total is not None or not label.endswith("s") or label == "num_updates"
            sure |= label == "iters" and bool(self.counters)
            if counts == Counts.EPOCH:  # before it, `(0/4)` may as well be a rank
                self.counters = [c._replace(sure=c.sure and bool(c.counts)) for c in self.counters]
            self.counters.append(Counter(slot, label, counts, total, sure, thousands))
            self.split_first |= is_held_out(self._split) and not self.measures
            names = (name_in(phrase[:end]) for end in (-2, -3))
            self._waiting_name = next((n for n in names if is_score(n) or n == "cost"), "")
            return True
        name = name_in(phrase)
        if whole and total and self._measured and before.rstrip().endswith("[") and not name:
            self.counters.append(Counter(slot, "", Counts.UNKNOWN, total))
            return True
        if counts or not whole or self._measured or is_score(name) or is_setting(name):
            return bool(counts)
        if not _OTHER_COUNTS.isdisjoint(words(name)):
            return False
        unnamed = not name or names_only_a_split(name) or name == "progress"
        self.counters.append(Counter(slot, name, counts, total, unnamed and total is not None))
        self.split_first |= is_held_out(self._split)
        return unnamed or len(self.counters) == 1

    def _read_measure(self, slot: int, name: str, whole: bool, second: int | None) -> None:
        if is_setting(name):
            self._settings += 1
        if not words(name) or words(name)[-1] in _NEVER_METRICS:
            return
        self._measured |= not whole
        timed = _TIME_UNIT.match(self._wording[slot + 1])
        if name in ("step", "epoch") or (timed and words(name)[-1] in _MAY_BE_TIMES):
            name = f"{name} time"  # as in `Step: 76ms` and `cost 3.2 s`
        elif whole and name == "total":
            name = "total count"
        both = re.fullmatch(r"(?:(\w+) ?\(?)?(train\w*)/(val\w*|test|dev)\)?(?:[ _](\w+))?", name)
        if both and second is not None and (kind := both[1] or both[4]):
            self.measures += [Measure(slot, f"train {kind}"), Measure(second, f"{both[3]} {kind}")]
            return
        if names_only_a_split(name):  # `loss: train 0.3, val 0.4`
            named = self.measures[-1].name if self.measures else self._wording[slot]
            if whole or not (kind := measure_of(named)):
                return
            name = f"{name} {kind}"
        elif is_held_out(self._split) and _takes_a_split(name):
            name = f"{self._split} {name}"
        if any(measure.name == name for measure in self.measures):
            if name == self.measures[0].name:
                self.recurs = self.recurs or self._again or self._bracket_again(slot)
            return
        if second is None or not whole:
            self.measures.append(Measure(slot, name))
        elif is_score(name) and not is_training_loss(name):
            percent = "".join(self._wording[second + 2 : second + 3]).startswith("%")
            self.measures.append(Measure(slot, name, out_of=second, scale=100 if percent else 1))

    def _opening(self, label: str) -> str:
        """Return the label that opens each report, in a line where a counter's comes again."""
        first = self.counters[0].label
        recurs = first and sum(first in text for text in self._wording) > 1
        return first if recurs else label

    def _bracket_again(self, slot: int) -> str | None:
        """Return the bracket of a lone count, if a repeated name follows another such count."""
        if len(self.counters) != 1 or self.counters[0].slot > self.measures[0].slot:
            return None
        first = self.counters[0].slot
        places = first, first + slot - self.measures[0].slot
        return "[" if all(self._wording[n].rstrip().endswith("[") for n in places) else None


def _takes_a_split(name: str) -> bool:
    return not is_held_out(name) and _OF_NO_SPLIT.isdisjoint(words(name))


def _ends_in_a_source(text: str) -> bool:
    """Return whether the number after a text is that of a line of code."""
    function = _FUNCTION.search(text)
    return bool(_SOURCE.search(text) or (function and not counted_by([function[1]])))
