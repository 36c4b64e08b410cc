"""Users' label tables in; a row (item, annotator, class) per answer out. docs/your-data.md states the rules.

Where a file could mean two things, ValueError names the place and the remedy. Whatever is skipped gets a note.
"""

import contextlib
import csv
import io
import itertools
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pandas as pd
import torch

from data import MAX_ANNOTATORS, MAX_CLASSES

# Usual column names, in lower case and with _ between words.
ITEM = r"(input_)?(item|task|image|img|photo|picture|file|path|url|sample|instance|example)(_?(id|name|url|path))?"
ANNOTATOR = r"(assignment_)?(annotator|worker|rater|user|labell?er|coder|judge|performer)(_?(id|name))?|completed_by"
LABEL = r"(label|choice|answer|class|category|response|result|annotation)(_?name)?"
TRUTH = r"truth|gold|golden|gt|ground_?truth|(true|gold|final|consensus|majority)_?(label|class|vote)?"
COUNTER = r"|unnamed_\d+|index|row"
OTHER = (
    r"(\w+_)?(id|at|time|date|timestamp|notes?|comments?|remarks?|confidence|status)|(input|golden|hint)_\w+"
    r"|assignment\w+|hitid|approve|reject|was_cancelled|agreement|no|batch|split|fold|width|height"
)
BLANKS = {"na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-", "?", "."}  # how some programs write "no answer"
COLUMNS = "name the columns with --columns ITEM,ANNOTATOR,LABEL"


class Table(NamedTuple):
    answers: torch.Tensor  # K x 3
    annotators: list[str]  # in file order
    classes: list[str]
    notes: list[str]


def read_answers(
    paths: Sequence[Path], ids: Sequence[str], classes: Sequence[str] = (), columns: Sequence[str] = ()
) -> Table:
    """Read tables about the items named `ids`. If `classes` are given, any other label is an error."""
    notes: list[str] = []
    find = item_finder(ids)
    frames = [read_file(Path(path), find, columns, notes) for path in paths]

    # A file without an annotator column is one person's. So are files that all give one id, as Label Studio does.
    people = [frame.annotator.unique() for frame in frames]
    sole = [names[0] for names in people if len(names) == 1]
    same = len(set(sole)) < len(sole) == len(paths) and (len(set(sole)) == 1 or "".join(sole).isdigit())
    stems = Counter(Path(path).stem for path in set(paths))
    for path, frame in zip(map(Path, paths), frames, strict=True):
        if same or (frame.annotator == "").all():
            frame["annotator"] = path.stem if stems[path.stem] == 1 else str(path)
    if same and sole[0]:
        notes.append(f"several files give the one annotator {sole[0]!r}, so each file counts as one person")

    rows = pd.concat(frames, keys=map(str, paths))
    rows["label"], names = read_labels(rows.label, classes, notes)
    rows = rows[rows.label >= 0]
    if rows.empty:
        raise ValueError(f"{paths[0]} holds no answers; check that it is the finished export")
    who, keys = pd.factorize(each(rows.annotator, fold))
    if len(keys) > MAX_ANNOTATORS:
        raise ValueError(f"{len(keys):,} annotators are past the limit of {MAX_ANNOTATORS:,}; {COLUMNS}")
    annotators = rows.annotator.groupby(who).first().tolist()
    rows = rows.assign(annotator=who)[["item", "annotator", "label"]]
    latest = rows.drop_duplicates(["item", "annotator"], keep="last").sort_values(["item", "annotator"])
    if len(latest) < len(rows):
        notes.append(f"{len(rows) - len(latest):,} repeated answers replaced the same annotator's earlier one")
    return Table(torch.tensor(latest.to_numpy("int64")).contiguous(), annotators, names, notes)


def fold(text: str) -> str:
    """What decides whether two names are one: not case, spacing, Unicode form or a full stop, and 3.0 and 03 are 3."""
    text = re.sub("[\0\xad\u200b\u200e\u200f\ufeff]", "", unicodedata.normalize("NFKC", text))  # invisible marks
    text = re.sub(r"(?<=\w)\.$", "", " ".join(text.casefold().split()))
    number = re.fullmatch(r"(?:\+|(-))?0*(\d+)(?:\.0*|,00?)?", text)
    return (number[1] or "") + number[2] if number else text


def named(pattern: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, re.sub(r"[\W_]+", "_", name.casefold()).strip("_"))]


def numbers(keys: Iterable[str]) -> bool:
    return all(re.fullmatch(r"-?\d+", key) for key in keys)


def each(column: pd.Series, function: Callable[[str], Any]) -> pd.Series:
    """`column.map(function)`, with one call per distinct value."""
    return column.map({value: function(value) for value in column.unique().tolist()})


def forbid(column: pd.Series, mask: pd.Series, problem: str, path: Path | None = None) -> None:
    """Raise at the first cell under `mask`, with its file (`path`, or the index holds it), row and value."""
    for place, value in column[mask].items():
        file, row = (path, place) if path else place
        raise ValueError(f"{file}, row {row}: {value[:80]!r} {problem}")


# ---- Which item a value names


def item_finder(ids: Sequence[str]) -> Callable[[str], int]:
    """A function from a name, path or URL to an item's number: -1 for none, -2 for more than one."""

    def tails(path: str) -> list[str]:
        parts = path.replace("\\", "/").split("/")
        return [fold("/".join(parts[start:])) for start in range(len(parts))]

    exact, whole, partial = {name: i for i, name in enumerate(ids)}, dict[str, int](), dict[str, int]()
    for i, name in enumerate(ids):
        full, *shorter = tails(name)
        whole[full] = -2 if full in whole else i
        bare = [fold(re.sub(r"\.[a-z]{3,4}$", "", tail)) for tail in (full, *shorter)]
        for tail in {*shorter, *bare} - {full}:
            partial[tail] = -2 if tail in partial else i

    def find(value: str) -> int:
        if value in exact:
            return exact[value]
        # A URL or absolute path may lead anywhere. A relative one must not contradict the item's own folders.
        foreign, spellings = re.match(r"[/\\~]|\.\.?[/\\]|\w+:[/\\]", value), [value]
        if foreign:
            spellings.append(unquote(re.sub(r"[?#].*", "", value.replace("?d=", ""))))
        spellings.append(re.sub(r"(^|/)[0-9a-f]{8}-(?=[^/]+$)", r"\1", spellings[-1]))  # Label Studio's upload prefix
        for spelling in spellings:
            for depth, tail in enumerate(tails(spelling)):
                if tail in whole:
                    return whole[tail]
                if tail in partial and (foreign or depth == 0):
                    return partial[tail]
        return -1

    return find


# ---- One file


def read_csv(text: str, find: Callable[[str], int]) -> tuple[pd.DataFrame, set[str]]:
    """The cells under the header, indexed by row number, and the cells of the header and any title above it."""
    lines = text.rstrip("\n").split("\n")
    sample = list(itertools.islice((line for line in lines if line.strip(',;|" \t')), 50))

    def splits(separator: str) -> tuple[int, int]:
        widths = [len(row) for row in csv.reader(sample, delimiter=separator, skipinitialspace=True) if len(row) > 1]
        return len(widths), -len(set(widths))

    separator = max("\t;,|", key=splits)
    names = range(max(line.count(separator) for line in lines) + 1)
    options = {"dtype": str, "keep_default_na": False, "skip_blank_lines": False, "skipinitialspace": True}
    grid = pd.read_csv(io.StringIO(text), sep=separator, header=None, names=names, **options).fillna("")
    grid = grid.apply(lambda column: column.str.strip()).set_axis(grid.index + 1)
    if len(grid) < len(lines):  # a cell may span lines, but between two stray quotes it swallows whole rows
        for (row, _), cell in grid.stack().loc[lambda cells: cells.str.contains("\n")].items():
            parts = re.split(f"[\n{separator}]", cell)
            if any(find(p.strip()) != -1 for p in parts) and cell.count(separator) >= sum(grid.loc[row] != "") - 1:
                raise ValueError(f"a quote in row {row} runs on into the next rows; close or remove it")
    grid = grid[(grid != "").any(axis=1)]
    if len(grid) < 2 or len(names) < 2:
        raise ValueError("expected a header and rows of answers, separated by commas, semicolons or tabs")
    header = (grid.head(20).iloc[:, 1:] != "").sum(axis=1).idxmax()  # the first of the fullest; a title is emptier
    rows = grid.loc[header + 1 :]
    rows = rows[(rows != grid.loc[header]).any(axis=1)]  # files joined end to end repeat the header
    for i, name in grid.loc[header].items():
        if not name and i > 0 and (rows[i] != "").any():
            raise ValueError(f"column {i + 1} has no name, but row {(rows[i] != '').idxmax()} has a value there")
    rows = rows.set_axis(grid.loc[header], axis=1).loc[:, (grid.loc[header] != "").values | (rows != "").any().values]
    return rows, set(grid.loc[:header].values.ravel())


def read_json(text: str) -> pd.DataFrame:
    """Label Studio's JSON or JSON-MIN, or any list of flat records. A record's number stands for its row."""
    rows = []
    for number, task in enumerate(json.loads(text, parse_constant=lambda _: None), 1):
        answers = [] if "annotations" in task else [task]
        for done in task.get("annotations", []):
            choices = [c for result in done["result"] for c in result["value"].get("choices", [])]
            given = {key: done.get(key) for key in ("completed_by", "was_cancelled")} | {"choice": choices}
            answers.append({f"input_{key}": value for key, value in task["data"].items()} | given)
        for answer in answers:
            flat = {k: v.get("id", v) if isinstance(v, dict) else v for k, v in answer.items() if v is not None}
            rows.append((number, {k: v.strip() if isinstance(v, str) else json.dumps(v) for k, v in flat.items()}))
    return pd.DataFrame([row for _, row in rows], index=[number for number, _ in rows], dtype=str).fillna("")


def read_file(path: Path, find: Callable[[str], int], columns: Sequence[str], notes: list[str]) -> pd.DataFrame:
    """One file as columns item (a number), annotator ("" if the file names nobody) and label (text)."""
    try:
        text = path.read_text("utf-8-sig")
        rows, above = (read_json(text), set()) if re.match(r"\s*[\[{]\s*[{\"\]]", text) else read_csv(text, find)
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path} cannot be read as a table: {str(error).strip()}") from None
    except (LookupError, TypeError, AttributeError):
        raise ValueError(f"{path} is not a list of single-choice tasks; export it as JSON, JSON-MIN or CSV") from None
    if twice := [name for name, count in Counter(map(fold, rows)).items() if count > 1]:
        raise ValueError(f"{path} has two columns named {twice[0]!r}; it needs a header with a name for each column")

    dropped, free = pd.Series(False, rows.index), [name for name in rows if fold(name) not in map(fold, columns)]
    for name in named(r"(assignment_?)?status", free):
        dropped |= rows[name].str.lower().isin(["rejected", "expired", "cancelled", "canceled", "skipped"])
    for name in named("was_cancelled|reject", free):
        dropped |= ~rows[name].str.lower().isin(["", "false", "0", "no"])
    if dropped.any():
        notes.append(f"{path.name}: skipped {dropped.sum():,} cancelled, rejected or expired answers")
        rows = rows[~dropped]

    above -= set(named(ITEM, above))  # a column "image" beside a file image.png
    if lost := sorted(cell for cell in above if find(cell) >= 0 and not fold(cell).isdigit()):
        raise ValueError(f"{path}: item {lost[0]!r} is in or above the header; start with a name for every column")
    if rows.empty:
        raise ValueError(f"{path} holds no answers, or only cancelled ones; check that it is the finished export")
    item, annotator, labels = choose_columns(rows, find, columns, path, notes)
    if item in above and find(item) >= 0:
        raise ValueError(f"{path} starts with item {item!r}, not a header; start with a name for every column")
    if unused := [name for name in labels if (rows[name] == "").all()]:
        notes.append(f"{path.name}: dropped columns without answers: {', '.join(unused)}")
    rows = rows[(rows[labels] != "").any(axis=1)]
    number = each(rows[item], find)
    forbid(rows[item], number == -1, "names no item of the data set; fix or remove the row", path)
    forbid(rows[item], number == -2, "names several items; give its folder too", path)
    folder = each(rows[item], lambda v: "" if "/upload/" in v else re.split(r"\?(?!d=)", v)[0].rpartition("/")[0])
    clash = (folder != "") & (folder != folder.where(folder != "").groupby(number.values).transform("first"))
    forbid(rows[item], clash, "and another URL or path lead to one local file; mirror their folders", path)
    if annotator:
        forbid(rows[item], rows[annotator] == "", "has an answer but no annotator; fill it in", path)

    parts = []
    for name in labels:
        who = rows[annotator] if annotator else name if len(labels) > 1 else ""
        parts.append(pd.DataFrame({"item": number, "annotator": who, "label": rows[name]})[rows[name] != ""])
    return pd.concat(parts)


def choose_columns(
    rows: pd.DataFrame, find: Callable[[str], int], columns: Sequence[str], path: Path, notes: list[str]
) -> tuple[str, str | None, list[str]]:
    """The item column, the annotator column if there is one, and the label column or one for each annotator."""
    if columns:
        known = {fold(name): name for name in rows}
        if missing := [name for i, name in enumerate(columns) if fold(name) not in known and (name or i != 1)]:
            raise ValueError(f"{path} has no column {missing[0]!r}; it has {list(rows)}")
        item, annotator, *labels = (known.get(fold(name), "") for name in columns)
        return item, annotator or None, labels

    def refuse(what: str, candidates: Iterable[str]) -> ValueError:
        return ValueError(f"{path}: cannot tell which column {what} among {list(candidates)}; {COLUMNS}")

    def values(names: Iterable[str], rows: pd.DataFrame = rows) -> set[str]:
        return {fold(value) for name in names for value in rows[name].unique()} - {""}

    annotators = named(ANNOTATOR, rows)
    if len(annotators) > 1:
        raise refuse("names the annotator", annotators)
    label_names = named(LABEL, rows) + [n for n in named(r"(answer|output)_\w+", rows) if not named(OTHER, [n])]
    label_names = label_names or named("(label|class|category)_?id", rows)

    # Any column of small numbers names rows by accident, so numbers count only under a likely name or in first place.
    head = rows.head(1000)
    found = {name: each(head[name], find) for name in rows if name not in annotators + label_names}
    likely = [n for n in found if annotators and not named(COUNTER, [n])][:1] + named(r"(\w+_)?id|idx", found)
    usual = named(ITEM, found) or likely + ([] if named("id", found) else list(found)[:1])
    share = {n: (f != -1).mean() for n, f in found.items() if n in usual or not numbers(values([n], head))}
    items = [name for name in share if share[name] > 0 and share[name] >= max(share.values()) / 2] or usual[:1]
    if not items or any(not found[name].equals(found[items[0]]) for name in items):
        raise refuse("names the item", items or rows)

    rest = [name for name in rows if name not in items + annotators + named(f"{TRUTH}|{COUNTER}|{OTHER}|{ITEM}", rows)]
    labels = label_names or rest or named(TRUTH, rows)
    if len(labels) > 1 and (annotators or label_names):
        labels = [name for name in labels if values([name])]
    if not labels or (len(labels) > 1 and (annotators or (label_names and len(labels) < len(rest)))):
        raise refuse("holds the label", labels or rows)

    # Other columns beside a label column could be more annotators, the real answers, or the annotator.
    spare, given = [name for name in rest if name not in labels], values(labels)
    if annotators:
        rivals = [n for n in annotators + spare if not numbers(values([n], head) & given)]
        if annotators[0] in rivals or (rivals and rows.groupby(items[0])[labels[0]].nunique().max() == 1):
            raise refuse("holds the label", labels + rivals)
        return items[0], annotators[0], labels
    repeats = rows[items[0]].duplicated().mean()
    if repeats > 0.25 or (repeats and spare) or values(spare) & given:
        raise refuse("names the annotator and which holds the label", [name for name in rows if name not in items])
    seen = {name: used for name in labels if (used := Counter(each(rows[name][rows[name] != ""], fold)))}
    users = Counter(value for used in seen.values() for value in used)
    odd = [name for name, used in seen.items() if 3 * sum(used[v] for v in used if users[v] > 1) < used.total()]
    if odd and len(seen) > 1:
        remedy = "remove it, or list the annotators with --columns ITEM,,LABEL,LABEL"
        raise ValueError(f"{path}: column {odd[-1]!r} shares few labels or none with the others (free text?); {remedy}")
    if ignored := [name for name in rows if name and name not in items + labels]:
        notes.append(f"{path.name}: ignored the columns {', '.join(ignored)}")
    return items[0], None, labels


# ---- Labels


def read_labels(cells: pd.Series, classes: Sequence[str], notes: list[str]) -> tuple[pd.Series, list[str]]:
    """Each cell's class number, -1 for no answer, and the class names: `classes`, or the labels in sorted order."""

    def choices(cell: Any) -> list[str]:
        """The values in a cell, which may hold JSON, or a Python list as pandas prints one."""
        if isinstance(cell, list | dict):
            return [c for part in (cell.values() if isinstance(cell, dict) else cell) for c in choices(part)]
        if isinstance(cell, str) and cell.startswith(("[", "{")):
            with contextlib.suppress(ValueError):
                return choices(json.loads(cell if '"' in cell else cell.replace("'", '"')))
        return [] if cell is None else [str(cell).strip()]

    forbid(cells, each(cells, lambda cell: len(choices(cell)) > 1), "has several choices; keep one")
    text = each(cells, lambda cell: "".join(choices(cell)))
    keys = each(text, fold)
    used = set(keys.unique().tolist()) - {""}
    known = {fold(name): c for c, name in enumerate(classes)}
    if len(known) < len(classes):
        raise ValueError("two of the data set's class names differ only in case or spelling of a number; rename one")
    if len(used) > MAX_CLASSES or (not known and len(used) > max(20, 0.9 * len(cells))):
        problem = f"{len(used):,} labels in {len(cells):,} answers are too many (the limit is {MAX_CLASSES:,})"
        raise ValueError(f"{problem}; free text mistaken for the label column is the usual cause: {COLUMNS}")

    others = set(known) or used - BLANKS - {"-1"}
    numeric = bool(others) and numbers(others)
    if "-1" in used - set(known) and numeric and (known or (others != {"1"} and min(map(int, others)) >= 0)):
        notes.append(f"read {(keys == '-1').sum():,} cells of -1 as no answer")
        used.remove("-1")
    if not known:
        remedy = "leave the cell empty for no answer, or give the class another name"
        forbid(cells, keys.isin(used & (BLANKS if numeric else {"-1"})), f"could be a class or no answer; {remedy}")
        notes += [f"{key!r} is read as a class; an empty cell means no answer" for key in sorted(used & BLANKS)]
        joined = [key for key in used if len(parts := re.split(r"\s*[|;,]\s*", key)) > 1 and set(parts) <= used]
        forbid(cells, keys.isin(joined), "has several choices; keep one")
        spelling = {fold(name): name for name in reversed(text.value_counts().index)}  # the commonest wins
        known = {key: c for c, key in enumerate(sorted(used, key=int if numeric else str))}
        classes = [key if numeric else spelling[key] for key in known]
    listed = ", ".join(classes[:10]) + ", ..." * (len(classes) > 10)
    forbid(cells, keys.isin(used - set(known)), f"is not a class of the data set ({listed}); correct one of them")
    return each(keys, lambda key: known.get(key, -1)), list(classes)
