"""What a run remembers of its data, so that no later reading rule can change its images, split or labels."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import ONLY_HEAD
from ivvae_tf.data import Dataset, loading
from ivvae_tf.data.assembly import Undivided
from ivvae_tf.data.dataset import digests_of
from ivvae_tf.data.findings import Findings, counted, some
from ivvae_tf.data.images import image_files, pixel_ranges
from ivvae_tf.data.options import Options
from ivvae_tf.data.records import Records
from ivvae_tf.data.tables import table_columns


class ImagesChanged(InputError):
    """Some of a run's images are no longer among the data."""


@dataclasses.dataclass(frozen=True)
class Memory:
    """A `table` of text with a row for each image, in the order of the splits, and plain `facts` about all of them."""

    table: pd.DataFrame
    facts: Mapping[str, Any]

    @classmethod
    def of(cls, dataset: Dataset, learnt: Mapping[str, np.ndarray], inputs: str | None) -> Self:
        """`learnt` has by head's factor the labels [N] of the training split that the run is shown."""
        parts = []
        for name, split in dataset.splits.items():
            count = len(split.images)
            columns: dict[str, Any] = {
                "path": split.names(name),
                "digest": [digest.tobytes().hex() for digest in digests_of(split)],
                "split": [name] * count,
                "held_out": _marks(np.full(count, name == "test") if split.reserved is None else split.reserved),
                "copy_group": [""] * count if split.copies is None else split.copies.astype(str),
            }
            if split.sites is not None:
                columns["site"] = split.sites
            for factor, ids in split.factors.items():
                columns[_column("label", factor)] = np.array([*dataset.value_names[factor], ""], object)[ids]
            for factor, ids in learnt.items():
                columns[_column("learnt", factor)] = _marks(ids >= 0 if name == "train" else np.zeros(count, bool))
            for factor, values in split.measured.items():
                columns[f"factor_{factor}"] = np.where(np.isnan(values), "", values.astype(str))
            parts.append(pd.DataFrame(columns, dtype=object))
        facts = {
            "value_names": {name: list(values) for name, values in dataset.value_names.items()},
            "preset": dataset.preset,
            "all_heads": dataset.all_heads,
            "held_out": dataset.held_out,
            "skipped": list(dataset.skipped),
            "folder": dataset.folder and str(dataset.folder),
            "pixel_range": dataset.pixel_range and list(dataset.pixel_range),
            "findings": dataclasses.asdict(dataset.findings),
            "inputs": inputs,
        }
        return cls(pd.concat(parts, ignore_index=True), facts)

    @property
    def sides(self) -> dict[bytes, bool]:
        """By digest, whether the image lies on the held-out side. One whose label was learnt from does not."""
        is_held = self._marked("held_out") & ~np.any([self._marked(c) for c in self._columns("learnt")], 0)
        trained = set(self.table["digest"][~is_held])
        return {bytes.fromhex(digest): digest not in trained for digest in self.table["digest"]}

    def learnt(self, factors: Iterable[str]) -> np.ndarray:
        """The training split's labels [N, heads] that the run is shown, for the heads that learn these factors."""
        ids = [np.where(self._marked(_column("learnt", name)), self._ids(name), -1) for name in factors]
        return np.stack(ids, 1)[self.table["split"] == "train"]

    def files(self) -> tuple[set[Path], set[Path]]:
        """The image files that have every label, and those on the held-out side that do not."""
        if not self.facts["folder"]:
            return set(), set()
        is_labelled = np.all([self._ids(name) >= 0 for name in self.facts["value_names"]], 0)
        is_reserved = ~is_labelled & (self._marked("held_out") | (self.table["split"] != "train"))
        labelled, reserved = (
            {Path(self.facts["folder"], path).resolve() for path in self.table["path"][rows]}
            for rows in (is_labelled, is_reserved)
        )
        return labelled, reserved

    def frame(self) -> pd.DataFrame:
        """The table as users get it, with booleans, numbers and missing values in place of text."""
        marks = {name: self._marked(name) for name in ("held_out", *self._columns("learnt"))}
        numbers = {name: pd.to_numeric(self.table[name]) for name in ("copy_group", *self._columns("factor"))}
        return self.table.mask(self.table == "").assign(**marks, **numbers)

    def dataset(self, source: Any, options: Options) -> Dataset:
        """The run's own images, found in `source` by name or else by digest, with the remembered split and labels."""
        facts = self.facts
        if isinstance(source, Dataset):
            if self.changes_to(source):
                raise ImagesChanged("That Dataset does not hold the images and labels that the run was trained on.")
            return source
        found, rows = self._found(source, options)
        copies = self.table["copy_group"].to_numpy()
        whole = dataclasses.replace(
            found.whole.take(rows),
            factors={name: self._ids(name) for name in facts["value_names"]},
            reserved=self._marked("held_out") if facts["all_heads"] else None,
            measured={
                name.removeprefix("factor_"): pd.to_numeric(self.table[name]).to_numpy(np.float32)
                for name in self._columns("factor")
            },
            copies=copies.astype(int) if copies[0] else None,
            sites=self.table["site"].to_numpy() if "site" in self.table else None,
        )
        train, validation, test = (
            whole.take(np.flatnonzero(self.table["split"] == name)) for name in ("train", "validation", "test")
        )
        return Dataset(
            train,
            validation,
            test,
            **{key: facts[key] for key in ("value_names", "preset", "all_heads", "held_out", "skipped")},
            folder=found.records.folder and found.records.folder.absolute(),
            pixel_range=found.pixel_range,
            findings=Findings(**facts["findings"]),
        )

    def changes_to(self, dataset: Dataset) -> list[str]:
        """In words, how other data differ. A file's name and its place in the order do not count."""
        before, after = self._by_digest(), Memory.of(dataset, {}, None)._by_digest()
        if before == after and self.facts["value_names"] == {k: list(v) for k, v in dataset.value_names.items()}:
            return []
        counts = collections.Counter[str]()
        for digest in before.keys() | after.keys():
            old, new = before.get(digest, []), after.get(digest, [])
            counts["new image"] += max(len(new) - len(old), 0)
            counts["removed image"] += max(len(old) - len(new), 0)
            had, has = (sum(any(labels) for labels, *_ in rows) for rows in (old, new))
            counts["new label"] += max(has - had, 0)
            counts["removed label"] += max(had - has, 0)
            for own, other in zip(old, new, strict=True) if (len(old), had) == (len(new), has) else ():
                for kind, first, second in zip(("label", "factor value", "split", "site"), own, other, strict=True):
                    counts[f"changed {kind}"] += first != second
        return [counted(count, noun) for noun, count in counts.items() if count] or ["other class names"]

    def shares_images_with(self, found: Undivided | Dataset) -> bool:
        splits = found.splits.values() if isinstance(found, Dataset) else [found.whole]
        own = set(self.table["digest"])
        return any(digest.tobytes().hex() in own for split in splits for digest in digests_of(split))

    def _found(self, source: Any, options: Options) -> tuple[Undivided, np.ndarray]:
        """The images that are there now, and the row among them of each row of the table."""
        paths, stored = self.table["path"].tolist(), pixel_ranges.restored(self.facts["pixel_range"])
        is_frame = isinstance(source, pd.DataFrame)
        folder = None if is_frame else loading.folder_of(source, options)

        def files(names: list[str]) -> Records:
            return Records({}, {}, np.zeros(len(names), int), folder, names)

        if folder is None:
            # The sites may have come from another table, which is not needed now.
            has_sites = is_frame and table_columns.key(options.site_column or "") in (
                table_columns.key(str(name)) for name in source
            )
            bare = options.changed(labels=(), factors=(), site_column=options.site_column if has_sites else None)
            attempts = [lambda: loading.records_of(source, bare)]
        else:
            # A file may have been renamed, or moved into a class folder.
            there = [path for path in paths if (folder / path).is_file()]
            attempts = [lambda: files(there)] * (there == paths) + [lambda: files(image_files.listed(folder))]
        for records in attempts:
            found = Undivided.of(records(), options, stored)
            digests = [digest.tobytes().hex() for digest in digests_of(found.whole)]
            row_of: dict[Any, int] = {digest: row for row, digest in enumerate(digests)}
            row_of |= {key: row for row, key in enumerate(zip(found.whole.names("train"), digests, strict=True))}
            keys = zip(paths, self.table["digest"], strict=True)
            rows = np.array([row_of.get(key, row_of.get(key[1], -1)) for key in keys])
            if rows.min() >= 0:
                return found, rows
        lost = [path for path, row in zip(paths, rows, strict=True) if row < 0]
        raise ImagesChanged(
            f"Of the {len(paths):,} images that the run was trained on, {len(lost):,} are missing or have changed: "
            f"{some(lost, 3)}. Give --dataset the place where they are, or train again on the data as they are now."
        )

    def _by_digest(self) -> dict[str, list[tuple[Any, ...]]]:
        def cells(kind: str) -> list[tuple[str, ...]]:
            return list(map(tuple, self.table[self._columns(kind)].to_numpy().tolist()))

        rows = collections.defaultdict(list)
        # Which unlabelled images stand in for validation follows from the rest.
        labels = cells("label")
        sides = [split if any(own) else "" for split, own in zip(self.table["split"], labels, strict=True)]
        columns = labels, cells("factor"), sides, cells("site")
        for digest, *facts in sorted(zip(self.table["digest"], *columns, strict=True)):
            rows[digest].append(tuple(facts))
        return rows

    def _columns(self, kind: str) -> list[str]:
        return [name for name in self.table.columns if name.partition("_")[0] == kind]

    def _marked(self, column: str) -> np.ndarray:
        return self.table[column].to_numpy() == "1"

    def _ids(self, factor: str) -> np.ndarray:
        ids = {name: index for index, name in enumerate(self.facts["value_names"][factor])} | {"": -1}
        return self.table[_column("label", factor)].map(ids).to_numpy(np.int32)


def _column(kind: str, factor: str) -> str:
    return kind if factor == ONLY_HEAD else f"{kind}_{factor}"


def _marks(values: np.ndarray) -> np.ndarray:
    return np.array(["0", "1"], object)[values.astype(int)]
