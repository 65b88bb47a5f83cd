"""Reads the words that stand before a number: its name, its split, and whether it counts."""

from __future__ import annotations

import re
from enum import IntEnum
from itertools import takewhile

from gpudeck.engine.readers.log.slots import WRAPPER
from gpudeck.engine.readers.metrics.names import is_a_rate, is_held_out, is_score, words
from gpudeck.engine.readers.text import holds_any


class Counts(IntEnum):
    """What a label says that its number counts. Of two steps on a line, the higher is preferred."""

    UNKNOWN = 0
    EPOCH = 1
    BATCH = 2
    ITERATION = 3
    STEP = 4
    EPISODE = 5
    OVERALL = 6  # says that it runs on over the epochs, as `global_step` does


_COUNTERS = {
    word: counts
    for counts, spellings in (
        (Counts.EPOCH, "epoch epochs ep epo eph epch epoc epoca época époque epoche 轮 轮次"),
        (Counts.BATCH, "batch batches minibatch 批次"),
        (Counts.ITERATION, "iter iters iteration iterations it itr generation 迭代"),
        (Counts.STEP, "step steps update updates globalstep upd 步数"),
        (Counts.EPISODE, "episode episodes"),
        (Counts.OVERALL, "timestep timesteps"),
    )
    for word in spellings.split()
}
_OVERALL = frozenset(("global", "total", "num"))
_BESIDE_A_COUNTER = _OVERALL | frozenset(
    "train training trainer cur curr current mini n id idx index no number count "  # noqa: SIM905
    "val valid eval test".split()
)
_NO_COUNTER_AFTER = frozenset(
    "per every each accumulation warmup max min skipped nan patience last remaining avg "  # noqa: SIM905
    "average mean fps".split()
)
_SPLIT = re.compile(
    r"(?<![\w/.-])(train(?:ing|ed)?|eval(?:uat(?:ion|e|ed|ing))?"
    r"|val(?:i|id(?:at(?:ion|e|ed|ing))?)?|test(?:ing|ed)?|dev)"
    r"(?:[_/-]?(?:epoch|step|iter|batch|set|data)|_\d)?(?![\w/]|[.-]\w|\.?: *n/a)"
)
_JOINT = re.compile(
    rf"(?:[\s:=#\[({{'\"*~：]|[-=]>|(?<= )-(?= )|(?<='),|\b(?:is|was|of)\b)*{WRAPPER}$"
)
_BREAK = re.compile(r"[|,;\[\]{}\t<>=，]| -+ | {2,}|:|\. ")
_WORD = re.compile(r"[^\W\d_][\w/@.-]{0,80}(?: ?\([\w/%]{1,12}\))?")
# A name reaches back no further than one of these.
_PROSE = frozenset(
    "to from at of in on for is was with and the a an took by after than reached this info "  # noqa: SIM905
    "debug epoch iter iteration v_num eta line cuda pid rank gpu done finished completed "
    "complete results result summary metrics stats set trained evaluated validated tested "
    "decreased increased improved save saved saving over "
    "轮 轮次 evaluating validating s ms sec secs seconds min it/s s/it mb gb".split()
)
_RATE = re.compile(r"/(?:s|sec|second|it|iter|step|batch)$")  # the unit of the number before
_AFTER_A_COUNTER = frozenset("no number num i id idx index completed done".split())  # noqa: SIM905
_AFTER_A_NAME = frozenset(("on", "for", "in", "of", "at", "over", "so", "this", "after"))
_SPELLINGS = {
    "grad norm": "grad_norm",
    "learning rate": "learning_rate",
    "lm loss value": "loss",
    "lm loss ppl": "ppl",
    "损失": "loss",
    "训练损失": "train loss",
    "验证损失": "val loss",
    "测试损失": "test loss",
}
_HEADING = re.compile(
    r"(?:^\W*|(?:info|[\]:|-])\W+)(?:(?:start\w*|begin\w*|running|final|display) )?"
    rf"{_SPLIT.pattern}(?: (?:results?|metrics|summary|phase|performance|error|on|the|set|model))*"
    r"(?: at .{0,40})?\W*$"
    r"|(?:^\W*|(?:info|[\]:|-])\W+)(?:evaluating|validating|testing) (?:in|on|with) [a-z ]+\W*$"
)
_BEST_HEADING = re.compile(
    r"\bbest [a-z ]+:$|(?:^|[=*#-] ?)best(?: (?:model|epoch|iteration|checkpoint|results?|metrics"
    r"|scores?|performance|validation|summary)){1,3} ?[=*#-]*$"
)
_AFTERWARDS = re.compile(r"sav|skip|done|finish|complet|\bend|best|took|time|improv|load|\bnot?\b")
_LIST = re.compile(r"((?:[a-z_][a-z_ ]{0,20}(?:, ?|/)){1,6}[a-z_][a-z_ ]{0,20}?)\)? ?[:= ] *\(?$")
_A_SPLIT = r"(train(?:ing)?|val(?:id(?:ation)?)?|eval|test|dev)"
_OF_TWO_SPLITS = re.compile(rf"\b{_A_SPLIT}(?: and | & |, ?| ?/ ?){_A_SPLIT} (\w+) ?[:= ] *[(\[]?$")
_LONGEST_NAME = 4  # words


def phrase_before(text: str) -> list[str]:
    """Return the words that lead up to the number that follows a text."""
    text = re.sub(r"\b(val|valid|eval|avg|train|ep|it|iter)\. ", r"\1 ", text[-120:])
    text = re.sub(r"\bup\. $", "upd ", text)
    joint = _JOINT.search(text, max(0, len(text) - 40))
    phrase = _BREAK.split(text[: joint.start()] if joint else text)[-1].strip(" '\"(*")
    found: list[str] = _WORD.findall(phrase)
    return found if found and phrase.endswith(found[-1]) else []


def name_in(phrase: list[str], before: str = "") -> str:
    """Return the name that ends a phrase, or "" if it ends in prose."""
    if not phrase:
        return ""
    for end in range(1, len(phrase) - 1):  # `accuracy on the test set`, `loss so far`
        if phrase[end] in _AFTER_A_NAME and is_score(phrase[end - 1]):
            phrase = phrase[:end]
            break
    first = len(phrase)
    cell = before.rpartition("|")[2].strip() if "|" in before else ""
    if len(phrase) <= 5 and cell == f"{' '.join(phrase)}:" and phrase[-1] not in _PROSE:
        first = 0  # a cell between bars is all name
    while first and len(phrase) - first < _LONGEST_NAME:
        word = phrase[first - 1]
        if word in _PROSE and not (word == "epoch" and first < len(phrase)):
            break
        if first < len(phrase) and _RATE.search(word):
            break
        first -= 1
    name = " ".join(phrase[first:]).rstrip(".-")
    return _SPELLINGS.get(name, name)


def listed_names(text: str) -> tuple[str, list[str]]:
    """Split off the scores and counters that end a text as a list: `acc, loss:` or `acc/loss:`.

    One score of two splits is a list too, as in `train and test loss:`.
    """
    if both := _OF_TWO_SPLITS.search(text, max(0, len(text) - 100)):
        names = [f"{split} {both[3]}" for split in both.group(1, 2)]
        return text[: both.start()], names if is_score(both[3]) else []
    found = _LIST.search(text[-100:])
    names = re.split(r", ?|/", found[1]) if found else []
    known = [*takewhile(_is_well_known, reversed(names))]
    are_epochs = [counts == Counts.EPOCH for n in known if (counts := counted_by(n.split()))]
    if not found or len(known) < 2 or len(set(are_epochs)) < len(are_epochs):  # `step/steps`
        return text, []
    return text[: text.rindex(found[1])], known[::-1]


def _is_well_known(name: str) -> bool:
    return is_score(name) or is_a_rate(name) or bool(counted_by(name.split()))


def counted_by(phrase: list[str]) -> Counts:
    """Return what a phrase says that the number after it counts."""
    if len(phrase) > 1 and phrase[-1].rstrip(".") in _AFTER_A_COUNTER:
        phrase = phrase[:-1]
    if not phrase or not _NO_COUNTER_AFTER.isdisjoint(phrase[-2:-1]):
        return Counts.UNKNOWN
    parts = re.findall(r"[^\W_]+", phrase[-1].removeprefix("time/"))
    own = [part for part in parts if part not in _BESIDE_A_COUNTER]
    counts = _COUNTERS.get(own[0], Counts.UNKNOWN) if len(own) == 1 else Counts.UNKNOWN
    if counts == Counts.EPOCH:
        return counts if _OVERALL.isdisjoint(parts) else Counts.UNKNOWN
    if counts and ("global" in phrase[-2:] or not _OVERALL.isdisjoint(parts)):
        return Counts.OVERALL
    return counts


def split_after(text: str, split: str) -> str:
    """Return the split that is in force after a text: "train", a held-out one, or `split`."""
    for word in _SPLIT.findall(text):
        if word.startswith("tr"):
            split = "train"
        else:
            split = word if is_held_out(word) else "test" if word.startswith("te") else "val"
    return split


def names_only_a_split(name: str) -> bool:
    return len(words(name)) == 1 and _SPLIT.findall(name) == [name]


def heads_the_best(lowered: str) -> bool:
    """Return whether a line says that the next ones repeat the best, as `Best iteration:` does."""
    return "best " in lowered and bool(_BEST_HEADING.search(lowered[-120:]))


def mentions_held_out(lowered: str) -> bool:
    """Return whether a short line names a held-out split, and not as something that is over."""
    if len(lowered) > 120 or not holds_any(lowered, ("val", "test")):
        return False
    return is_held_out(split_after(lowered, "")) and not _AFTERWARDS.search(lowered)


def heads_results(lowered: str) -> bool:
    """Return whether a line only names the split of the next ones, as `Validation results` does."""
    if len(lowered) > 120 or not holds_any(lowered, ("val", "test", "train")):
        return False
    return bool(_HEADING.search(lowered))
