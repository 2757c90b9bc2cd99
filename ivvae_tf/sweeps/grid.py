"""Expands a sweep's file into its runs."""

import dataclasses
import hashlib
import itertools
import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from ivvae_tf.config import schema as configs
from ivvae_tf.config import sources
from ivvae_tf.config.resolve import resolve
from ivvae_tf.core.errors import InputError, check_choice, check_seed
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.runs.request import read_settings

_MAX_FOLDER_NAME_LENGTH = 120
_MAX_RUNS = 100_000


@dataclasses.dataclass(frozen=True)
class Case:
    """One point of the grid: its own settings by dotted key, and all its settings but the seed."""

    own: Mapping[str, Any]
    settings: configs.Settings

    @property
    def name(self) -> str:
        return format_settings(self.own) or "base"

    @property
    def folder_name(self) -> str:
        # It depends on the case alone, so a grid that grows keeps its finished runs.
        name = format_settings(dict(sorted(self.own.items()))).replace(", ", ",") or "base"
        safe = re.sub(r"[^\w.,=+-]+", "_", name)[:_MAX_FOLDER_NAME_LENGTH]
        return safe if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


@dataclasses.dataclass(frozen=True)
class Trial:
    case: Case
    seed: int

    @property
    def settings(self) -> configs.Settings:
        return self.case.settings | {"seed": self.seed}

    def run(self, workdir: Path) -> RunDir:
        return RunDir(workdir / self.case.folder_name / f"seed={self.seed}")


@dataclasses.dataclass(frozen=True)
class Sweep:
    """The cases and seeds of a sweep.

    Attributes:
        compare: the dotted key whose first value is the baseline of cases that are alike in all else.
            If it is None, the first case is the baseline of all.
    """

    cases: tuple[Case, ...]
    seeds: tuple[int, ...]
    compare: str | None

    @classmethod
    def parse(cls, settings: Mapping[str, Any]) -> Self:
        base = dict(settings)
        table = base.pop("sweep", None)
        if not isinstance(table, Mapping):
            raise InputError("A sweep's file needs a [sweep] table with seeds, and [[sweep.grid]] tables of settings.")
        for key in table:
            check_choice("key of [sweep]", key, ("seeds", "grid", "compare"))
        given_seeds = _as_list("sweep.seeds", table.get("seeds", base.get("seed", 0)))
        seeds = tuple(dict.fromkeys(map(check_seed, given_seeds)))

        cases = []
        for grid in _as_list("sweep.grid", table.get("grid", {})):
            for point in _expand_grid(grid, len(seeds)):
                changes = [sources.nested(key, value) for key, value in point.items()]
                cases.append(Case(point, sources.combine([base, *changes])))
        for case in cases:
            # A mistake in the last case should not show only after hours.
            try:
                resolve(case.settings)
            except InputError as error:
                raise InputError(f"In the case {case.name}: {error}") from error

        compare = table.get("compare")
        if compare is not None:
            check_choice("sweep.compare", compare, varied_keys(cases))
        distinct_cases = {case.folder_name: case for case in cases}
        return cls(tuple(distinct_cases.values()), seeds, compare)

    @property
    def trials(self) -> list[Trial]:
        """Seed by seed, so that an unfinished sweep already has whole pairs."""
        return [Trial(case, seed) for seed, case in itertools.product(self.seeds, self.cases)]

    def shard(self, text: str) -> list[Trial]:
        match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
        if not match or not int(match[1]) < int(match[2]):
            raise InputError(f"--shard takes i/n with i from 0 to n-1, such as 0/4 to 3/4; received {text!r}.")
        return self.trials[int(match[1]) :: int(match[2])]

    def baseline(self, case: Case) -> Case:
        """The case that this one is compared with, seed by seed."""
        if self.compare is None:
            return self.cases[0]
        return next(other for other in self.cases if self.other_settings(other) == self.other_settings(case))

    def other_settings(self, case: Case) -> dict[str, Any]:
        """The case's own settings, but for the one that is compared."""
        return {key: value for key, value in case.own.items() if key != self.compare}


def folders(config: str | Path, workdir: str | Path, *, shard: str = "0/1", **changes: Any) -> list[Path]:
    """The folders of the runs that `run_sweep` would do."""
    return [trial.run(Path(workdir).expanduser()).path for trial in read(config, **changes).shard(shard)]


def read(config: str | Path | Mapping[str, Any], set: Sequence[str] = (), **flags: Any) -> Sweep:
    given = sources.from_python(config) if isinstance(config, Mapping) else read_settings(config)
    return Sweep.parse(sources.combine([given, sources.from_keywords(flags), *map(sources.parse_assignment, set)]))


def varied_keys(cases: Sequence[Case]) -> list[str]:
    """The dotted keys that any of the cases sets, in the order of their first use."""
    keys: list[str] = []
    for case in cases:
        keys.extend(case.own)
    return list(dict.fromkeys(keys))


def format_settings(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{short_key(key)}={format_value(value)}" for key, value in settings.items())


def short_key(key: str) -> str:
    return "objective" if key == "objective.name" else key.rpartition(".")[2]


def format_value(value: object) -> str:
    # 4 and 4.0 are one setting.
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _as_list(key: str, values: Any) -> list[Any]:
    if values == []:
        raise InputError(f"{key} is an empty list, which leaves nothing to run.")
    return values if isinstance(values, list) else [values]


def _expand_grid(grid: object, seed_count: int) -> list[dict[str, Any]]:
    if not isinstance(grid, Mapping):
        raise InputError(f"sweep.grid must be a table of settings; received {grid!r}.")
    flat = {}
    for key, values in configs.flatten(grid).items():
        flat["objective.name" if key == "objective" else key] = values
    if "seed" in flat:
        raise InputError("Seeds belong in sweep.seeds, not in a grid: results are paired by them.")
    axes = [_as_list(key, values) for key, values in flat.items()]
    count = seed_count * math.prod(map(len, axes))
    if count > _MAX_RUNS:
        raise InputError(f"This grid has {count:,} runs, and the limit is {_MAX_RUNS:,}.")
    return [dict(zip(flat, point, strict=True)) for point in itertools.product(*axes)]
