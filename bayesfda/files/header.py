"""The header: which row it is, and which of its columns make up a variable."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesfda.files.cells import MISSING, MISSING_NUMBER, TIME, fold, is_number
from bayesfda.messages import DataWarning, listed, warn

HEAD_ROWS = 100  # the header is among these
ID_WORDS = (
    "id", "curve", "subject", "subj", "patient", "participant", "person", "individual", "child",
    "animal", "sample", "specimen", "station", "unit", "name",
)  # fmt: skip
MAX_NAME = 200  # a longer cell is prose, and is not searched for a t
_ID = re.compile(rf"(?:{'|'.join(ID_WORDS)}) ?(?:id|no|nr|number|code|name)?|.* id")
_NUMBER = r"[-+\u2212]?(?:\d+(?:[.,]\d+)?|(?<=_)\.\d+)(?:e[-+]?\d+)?"
_UNIT = r"\s*[(\[][^()\[\]\d][^()\[\]]*[)\]]$"
_NAME_AND_T = re.compile(
    r"(?P<name>.*?)(?P<joint>|[_ .:@]| [-=] |=| ?[(\[])"
    rf"(?:(?P<time>{TIME})|(?P<number>{_NUMBER})(?P<unit> ?[^\W\d_]{{1,3}})?)[)\]]?",
    re.IGNORECASE,
)


def _name_and_t(heading: str) -> re.Match[str] | None:
    return _NAME_AND_T.fullmatch(heading) or _NAME_AND_T.fullmatch(re.sub(_UNIT, "", heading))


@dataclass(frozen=True)
class Wide:
    """The columns of one curve, each with its t as written."""

    name: str  # empty if the headers are bare numbers or dates
    is_plain: bool  # named as name_t, name t or t
    times: dict[int, str]


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]

    @classmethod
    def of(cls, names: Sequence[str], width: int) -> "Header":
        return cls((*names, *[""] * (width - len(names))))

    @cached_property
    def ids(self) -> list[int]:
        """The columns that are named like an id."""
        spaced = (re.sub(r"(?<=[a-z])(?=I[Dd]$)", " ", name) for name in self.names)
        return [i for i, name in enumerate(spaced) if _ID.fullmatch(fold(name))]

    @cached_property
    def folded(self) -> list[str]:
        return [fold(name) for name in self.names]

    def matches(self, name: str) -> list[int]:
        """The columns called `name`: exactly, or else but for case and spacing, or for a unit."""
        wanted = fold(name)
        return (
            [i for i, own in enumerate(self.names) if own == name]
            or [i for i, own in enumerate(self.folded) if own and own == wanted]
            or [i for i, own in enumerate(self.folded) if re.sub(_UNIT, "", own) == wanted != ""]
        )

    def column(self, name: str) -> int | None:
        found = self.matches(name)
        if len(found) > 1:
            raise ValueError(
                f"The columns {listed(f'{i + 1} ({self.names[i]!r})' for i in found)} all stand "
                f"for {name!r}. Rename or drop all but one."
            )
        return found[0] if found else None

    @cached_property
    def wides(self) -> list[Wide]:
        """Every run of columns that share a name and differ in t, the longest first."""
        groups: dict[tuple[str, str, str], dict[int, re.Match[str]]] = defaultdict(dict)
        for position, name in enumerate(self.names):
            if len(name) <= MAX_NAME and (match := _name_and_t(name)):
                joint, unit = match["joint"].replace(" ", "_"), fold(match["unit"] or "")
                groups[fold(match["name"]), joint, unit][position] = match
        units = Counter(key[:2] for key in groups)
        found = []
        for (name, joint, _), matches in groups.items():
            times = {i: match["time"] or match["number"] for i, match in matches.items()}
            if units[name, joint] > 1:  # 30min beside 2h: the units stay on, and are refused
                parts = (group for key, group in groups.items() if key[:2] == (name, joint))
                times = {i: m[0][m.end("joint") :] for part in parts for i, m in part.items()}
            elif name and not joint and all(t.startswith("-") for t in times.values()):
                times = {i: t[1:] for i, t in times.items()}
            if len(times) > 1:
                found.append(
                    Wide(next(iter(matches.values()))["name"], joint == "_" or not name, times)
                )
        return sorted(found, key=lambda wide: -len(wide.times))

    def wide(self, name: str) -> Wide | None:
        wide = next((wide for wide in self.wides if fold(wide.name) == fold(name)), None)
        if wide and len({self.names[i][: len(wide.name)] for i in wide.times}) > 1:
            own = {i: t for i, t in wide.times.items() if self.names[i].startswith(name)}
            others = {t for i, t in wide.times.items() if i not in own}
            if others & set(own.values()):  # X_1 and x_1 are two curves
                return Wide(name, wide.is_plain, own)
        return wide

    def strays(self, wide: Wide) -> list[int]:
        """Columns that look like points of the curve but are not among its own: X_0_5, or X.1."""
        form = re.compile(rf"{re.escape(wide.name)}(?:{_NUMBER}|[_ .]+-?\d+(?:[_.,]\d+)?)")
        others = (i for i in range(len(self.names)) if i not in wide.times)
        return [i for i in others if wide.name and form.fullmatch(self.names[i])]

    def has(self, name: str) -> bool:
        return bool(self.matches(name) or self.wide(name))

    def described(self) -> str:
        """The columns for a message, with each curve as one."""
        shown = dict(enumerate(self.names))
        for wide in self.wides:
            if len(wide.times) > 3:
                first, *rest = wide.times
                shown |= dict.fromkeys(rest, "")
                shown[first] = f"{self.names[first]} to {self.names[rest[-1]]}"
        return listed(filter(None, shown.values()), most=20)


def find_header(rows: Sequence[Sequence[str]], wanted: Sequence[str]) -> tuple[int, int]:
    """The header's position among a file's first rows, and how many wanted names it has.

    It is the first row with the most wanted names, and among those the first that is full.
    """
    filled = np.array([sum(map(bool, row)) for row in rows])
    if not filled.any():
        raise ValueError("It is empty.")
    full = np.quantile(filled[filled > 0], 0.75, method="higher")
    best, position = (-1, -1), 0
    for index, row in enumerate(rows):
        if filled[index]:
            words = tuple(cell for cell in row if not is_number(cell))
            count = sum(map(Header(words).has, wanted))
            # Tables that are saved with their row names leave the first column unnamed.
            score = count, int(min(filled[index] + (not row[0] and filled[index] > 1), full))
            if score > best:
                best, position = score, index
            if score == (len(wanted), full):
                break
    return position, best[0]


def first_of_body(head: list[list[str]], header: int) -> int:
    below = [index for index in range(header + 1, len(head)) if any(head[index])]
    if below and _is_units(head[below[0]], [head[index] for index in below[1:]]):
        units = listed(map(repr, filter(None, head[below[0]])), most=3)
        warn(f"The row of units under the header ({units}) is left out.", DataWarning)
        return below[0] + 1
    return header + 1


def _is_units(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether the row under the header gives units: it has words where the others have numbers."""
    if any(map(is_number, row)):
        return False
    over_numbers = [
        cell.lower()
        for index, cell in enumerate(row)
        if cell and any(is_number(other[index]) for other in below[:5] if index < len(other))
    ]
    words = [cell for cell in over_numbers if cell not in MISSING | MISSING_NUMBER]
    return bool(words) if row[0] in ("", "-") else sum(word != "-" for word in words) > 1
