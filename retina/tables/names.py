"""The names that columns usually have, and finding the column that a user has named.

A pattern is for `cells.named`, which puts a name in lower case with _ between its words.
"""

import fnmatch
import re
from collections.abc import Callable, Iterable

from retina.tables.cells import fold, named

ITEM = (
    r"(input_)?(item|task|image|img|photo|picture|file|path|url|sample|instance|example)"
    r"(_?(id|name|url|path))?|subject_ids"
)
ANNOTATOR = (
    r"(assignment_)?(annotator|worker|rater|user|labell?er|coder|judge|performer)(_?(id|name))?"
    r"|(completed|annotated|labell?ed)_?by"
)
LABEL = r"(label|choice|answer|class|category|response|result|annotation)(_?name)?"
LABELS = rf"(\w+_)?({LABEL}|vote|rating|score|judge?ment)s?(_list)?"  # of a cell with several
PLATFORM_ANSWER = r"(answer|output)_\w+"  # Mechanical Turk's Answer.x and Toloka's OUTPUT:x
QUESTION = "choice:"  # starts the name of a Label Studio question, if there are several
ANY_ID = r"(\w+_)?id|idx"
SURELY_TEXT = r"(\w+_)?(text|sentence)"
TEXT = rf"{SURELY_TEXT}|(\w+_)?(content|body|message|review|tweet|comment|document)"
# The truth, or what was worked out from the answers.
TRUTH_WORD = (
    r"truth|gold|golden|gt|ground_?truth|gold_standard|true|clean|correct|verified|trusted|final"
    r"|consensus|majority|mv|agg|aggre|aggregated?|worse|worst"
)
TRUTH = (
    rf"({TRUTH_WORD})(_?(labels?|class|category|vote|voting|answer))?|(label|class|y)_({TRUTH_WORD})"
    r"|\w+_(gold|truth)"
)
PERHAPS_TRUTH = (
    rf"{TRUTH_WORD}|goldstandard|adjudicated|expected|target|actual|reference|key|checked|test"
    r"|model|pred|predicted|predictions?|resolved|reconciled|tie_?break(er)?"
)
TALLY = r"(count|n|num|total|tally)_\w+|(\w+_)?(counts?|total|tally)"
COUNTER = r"|unnamed_\d+|index|row"  # also matches the empty name
OTHER = (
    r"(\w+_)?(id|at|time|date|timestamp|notes?|comments?|remarks?|confidence|status)"
    r"|(input|golden|hint)_\w+|assignment\w+|hitid|approve|reject|was_cancelled|agreement"
    r"|no|batch|split|fold|width|height|votes|p_correct|suggested"
    r"|sum|mean|avg|average|median|std"
)


def like(pattern: str, names: Iterable[str]) -> list[str]:
    """As `named`, with PassengerId as passenger_id."""
    return [name for name in names if named(pattern, [in_words(name)])]


def in_words(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name)


def with_word(words: str, names: Iterable[str]) -> list[str]:
    return named(rf"(\w+_)?({words})(_\w+)?", names)


def without(names: Iterable[str], unwanted: Iterable[str | None]) -> list[str]:
    unwanted = set(unwanted)
    return [name for name in names if name not in unwanted]


def fitting(pattern: str, names: Iterable[str]) -> list[str]:
    """All the names that fit a pattern, in which * stands for any letters."""
    return fnmatch.filter(names, pattern)


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """The names that fit a pattern, in which * and ** stand for any letters.

    But * does not stand for the name of the truth, of a summary or of bookkeeping.
    """
    start, _, end = pattern.partition("*")
    end = end.rpartition("*")[2]
    found = fitting(pattern, names)
    if "**" in pattern:
        return found
    starred = {name: name.removeprefix(start).removesuffix(end) for name in found}
    no_answers = named(f"{TRUTH}|{OTHER}|{TALLY}", starred.values())
    return [name for name in found if starred[name] not in no_answers]


def numbered_like(name: str, names: Iterable[str]) -> list[str]:
    """Such as image2, for image1."""
    stem = name.rstrip("0123456789")
    others = without(names, [name, stem]) if stem and stem != name else []
    return [other for other in others if other.rstrip("0123456789") == stem]


def platform_answers(names: Iterable[str]) -> list[str]:
    """The columns that a platform marks as answers, less such as Answer.comment."""
    names = list(names)
    marked = named(PLATFORM_ANSWER, names)
    if not named(r"input_\w+|hit_?id", names):  # or answer_seconds would be one
        marked = [name for name in marked if re.match(r"[A-Za-z]+[.:]", name)]
    marked = without(marked, named(OTHER, marked))
    if named("classification_id|subject_ids", names):  # Zooniverse
        marked += named("annotations", names)
    return marked + [name for name in names if name.startswith(QUESTION)]


def named_like_labels(names: Iterable[str]) -> list[str]:
    """The columns with a usual name for labels. One like label_id counts if there is no other."""
    names = list(names)
    usual = dict.fromkeys(named(LABEL, names) + platform_answers(names))
    return list(usual) or named("(label|class|category)_?id", names)


def unprefixed(name: str) -> str:
    """An input's name, without what a platform puts before it."""
    return re.sub(r"(?i)^(input[_.:]|fields\.)", "", name)


def short_name(name: str) -> str:
    """Without any platform's prefix, which the user may leave out of --columns."""
    return re.sub(r"(?i)^((input|answer|output|choice|rating)[_.:]|fields\.)", "", name)


def as_fields(name: str) -> list[str]:
    """a.b.c, b.c and c: once the records in a cell have unfolded, their column's name is gone."""
    parts = name.split(".")
    return [".".join(parts[start:]) for start in range(len(parts))]


def look_up(
    names: Iterable[str], wanted: str, short: Callable[[str], str] = unprefixed
) -> str | None:
    """The table's own spelling of a column."""
    if wanted in names:  # or thousands of features would each be compared with all
        return wanted
    found = [name for name in names if fold(name) == fold(wanted)]
    found += [name for name in names if fold(short(name)) == fold(short(wanted))]
    return found[0] if found else None
