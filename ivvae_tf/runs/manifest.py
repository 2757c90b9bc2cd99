"""A run's manifest: its images, split and labels, written down so that no later reading rule can change them."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import ONLY_HEAD
from ivvae_tf.data import Dataset, loading
from ivvae_tf.data.findings import Findings, counted, some
from ivvae_tf.data.images import image_files, pixel_ranges
from ivvae_tf.data.labels import UNLABELLED
from ivvae_tf.data.options import Options
from ivvae_tf.data.reading import read_images
from ivvae_tf.data.records import Records
from ivvae_tf.data.split_names import NAMES
from ivvae_tf.data.table import ImageTable, pixel_digests
from ivvae_tf.data.tables import table_columns

# It tells a file whose metadata alone have changed. Users have no use for it.
_PIXEL_DIGEST = "pixels"


class ImagesChanged(InputError):
    """Some of a run's images are no longer among the data."""


class _Annotation(NamedTuple):
    """What is known of one image besides its pixels, as text."""

    labels: tuple[str, ...]
    factors: tuple[str, ...]
    split: str
    site: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Manifest:
    """`rows` of text, one for each image in the order of the splits, and plain `facts` about all of them."""

    rows: pd.DataFrame
    facts: Mapping[str, Any]

    @classmethod
    def from_table(cls, table: ImageTable, inputs_digest: str | None = None) -> Self:
        """`inputs_digest` is that of the files, tables and options that the table was read from."""
        info = table.info
        columns: dict[str, Any] = {
            "path": table.names,
            "digest": _as_hex(table.digests),
            "split": table.split_names,
            "held_out": _as_marks(table.held_out),
            "copy_group": "" if table.duplicates is None else table.duplicates.astype(str),
        }
        if table.groups is not None:
            columns["group"] = table.groups.astype(str)
        if table.redrawn is not None:
            columns["redrawn"] = _as_marks(table.redrawn)
        if table.sites is not None:
            columns["site"] = table.sites
        for factor, ids in table.factors.items():
            columns[_column("label", factor)] = np.array([*info.value_names[factor], ""], object)[ids]
        for factor, ids in zip(info.head_factors.values(), table.training_labels.T, strict=True):
            columns[_column("learnt", factor)] = _as_marks(ids >= 0)
        for factor, values in table.measured.items():
            columns[f"factor_{factor}"] = np.where(np.isnan(values), "", values.astype(str))
        if info.folder and table.thumbnails is not None:
            columns[_PIXEL_DIGEST] = _as_hex(pixel_digests(table.thumbnails))
        facts = {
            "value_names": {name: list(values) for name, values in info.value_names.items()},
            "preset": info.preset,
            "all_heads": info.all_heads,
            "held_out": info.held_out,
            "skipped": list(info.skipped),
            "folder": info.folder and str(info.folder),
            "pixel_range": info.pixel_range and list(info.pixel_range),
            "findings": dataclasses.asdict(info.findings),
            "inputs": inputs_digest,
        }
        return cls(pd.DataFrame(columns, dtype=object), facts)

    def to_frame(self) -> pd.DataFrame:
        """As users get it, with booleans, numbers and missing values in place of text."""
        frame = self.rows.drop(columns=_PIXEL_DIGEST, errors="ignore")
        frame = frame.mask(frame == "")
        for name in ("held_out", *self._columns("redrawn"), *self._columns("learnt")):
            frame[name] = self._marked(name)
        for name in ("copy_group", *self._columns("group"), *self._columns("factor")):
            frame[name] = pd.to_numeric(self.rows[name])
        return frame

    @property
    def held_out(self) -> np.ndarray:
        return self._marked("held_out")

    def labelled_and_held_out_files(self) -> tuple[set[Path], set[Path]]:
        """The image files that have every label, and those on the held-out side that do not."""
        if not self.facts["folder"]:
            return set(), set()
        is_labelled = np.all([self._class_ids(name) >= 0 for name in self.facts["value_names"]], 0)
        is_held_out = ~is_labelled & (self.held_out | (self.rows["split"] != "train"))
        return self._files(is_labelled), self._files(is_held_out)

    # Against other data.

    def match(self, table: ImageTable) -> np.ndarray:
        """For each of the table's images, its row here or -1; [N].

        An image is known by its content. One whose file has changed is known by its pixels, or else by its path.
        """
        keys = {"digest": _as_hex(table.digests)}
        if table.info.folder and table.thumbnails is not None:
            keys[_PIXEL_DIGEST] = _as_hex(pixel_digests(table.thumbnails))
            keys["path"] = table.names.tolist()
        matches = np.full(len(table), -1)
        for column, values in keys.items():
            if column in self.rows:
                row_of = {value: row for row, value in enumerate(self.rows[column])}
                matches = np.where(matches >= 0, matches, [row_of.get(value, -1) for value in values])
        return matches

    def shares_images_with(self, table: ImageTable) -> bool:
        """Whether the table continues these data: it has half of the images, or in the same folder any of them.

        Images count by their content, since unrelated sets often have files of the same names.
        """
        is_same_folder = bool(self.facts["folder"]) and _same_place(Path(self.facts["folder"]), table.info.folder)
        is_kept = self.rows["digest"].isin(_as_hex(table.digests))
        if table.info.folder and table.thumbnails is not None:
            if _PIXEL_DIGEST in self.rows:
                is_kept |= self.rows[_PIXEL_DIGEST].isin(_as_hex(pixel_digests(table.thumbnails)))
            elif is_same_folder and self.rows["path"].isin(table.names).all():
                # An old manifest knows files that have all been tagged by their place alone.
                return True
        return bool(is_kept.any() if is_same_folder else is_kept.mean() >= 0.5)

    def shares_classes_with(self, table: ImageTable) -> bool:
        """Whether the table has any of the labelled classes. Without labels, any classes may follow."""
        labelled_classes = {name for labels in self._cells("label") for name in labels if name}
        new_classes = {name for names in table.info.value_names.values() for name in names}
        return not labelled_classes or not labelled_classes.isdisjoint(new_classes)

    def has_groups_of(self, table: ImageTable) -> bool:
        """Whether the groups that the user states for the same images part them as before."""
        if table.group_names is None or "group" not in self.rows:
            return True
        earlier = self.rows["group"].to_numpy(int)[self.match(table)]
        pairs = np.unique(np.column_stack([earlier, table.fold_groups]), axis=0)
        return len(pairs) == len(np.unique(earlier)) == len(np.unique(table.fold_groups))

    def changes_to(self, table: ImageTable) -> list[str]:
        """In words, how other data differ. A file's name and its place in the order do not count."""
        other = Manifest.from_table(table)
        before = self._annotations()
        after = other._annotations()
        if before == after and self.facts["value_names"] == other.facts["value_names"]:
            return []

        counts = collections.Counter[str]()
        # A file that has changed is compared with what it was.
        for digest, row in zip(other.rows["digest"], self.match(table), strict=True):
            earlier_digest = self.rows["digest"].iat[row]
            if row >= 0 and digest not in before and digest in after and earlier_digest not in after:
                counts["changed file"] += len(after[digest])
                after[earlier_digest] = after.pop(digest)
        for digest in sorted(before.keys() | after.keys()):
            counts.update(_count_changes(before.get(digest, []), after.get(digest, [])))
        return [counted(count, noun) for noun, count in counts.items() if count] or ["other class names"]

    # Back to a table.

    def restore(self, source: Any, options: Options, heads: Sequence[str], *, in_place: bool = False) -> ImageTable:
        """The run's own table, with its images found in `source` by name, or else by digest unless `in_place`."""
        if isinstance(source, Dataset):
            if self.changes_to(source.table):
                raise ImagesChanged("That Dataset does not hold the images and labels that the run was trained on.")
            found = source.table.take(self._rows_in(source.table, by_digest=True))
        else:
            found = self._find_images(source, options, in_place)
        duplicates = self.rows["copy_group"].to_numpy()
        table = found.replace(
            split=self.rows["split"].map(NAMES.index).to_numpy(int),
            held_out=self.held_out,
            factors={name: self._class_ids(name) for name in self.facts["value_names"]},
            measured={name.removeprefix("factor_"): self._numbers(name) for name in self._columns("factor")},
            duplicates=duplicates.astype(int) if duplicates[0] else None,
            groups=self.rows["group"].to_numpy(int) if "group" in self.rows else None,
            redrawn=self._marked("redrawn") if "redrawn" in self.rows else None,
            group_names=None,
            sites=self.rows["site"].to_numpy() if "site" in self.rows else None,
        )
        facts = {key: self.facts[key] for key in ("value_names", "preset", "all_heads", "held_out", "skipped")}
        table = table.with_info(**facts, findings=Findings(**self.facts["findings"]), chosen_heads=heads)
        table = table.with_info(named_classes=options.class_names)
        is_learnt = np.stack([self._marked(_column("learnt", name)) for name in table.info.head_factors.values()], 1)
        return table.replace(drawn_labels=np.where(is_learnt, table.labels, UNLABELLED)).sorted_by_split()

    def _find_images(self, source: Any, options: Options, in_place: bool) -> ImageTable:
        """The images that are there now, in the order of the manifest."""
        pixel_range = pixel_ranges.restored(self.facts["pixel_range"])
        rows = np.full(len(self.rows), -1)
        for records in self._candidate_records(source, options):
            table = read_images(records, options, pixel_range)
            rows = self._rows_in(table, by_digest=not in_place)
            if rows.min() >= 0:
                return table.take(rows)
        lost = self.rows["path"][rows < 0].tolist()
        raise ImagesChanged(
            f"Of the {len(self.rows):,} images that the run was trained on, {len(lost):,} are missing or have changed: "
            f"{some(lost, 3)}. Give --dataset the place where they are, or train again on the data as they are now."
        )

    def _candidate_records(self, source: Any, options: Options) -> Iterator[Records]:
        """Where to look for the images, the cheapest place first."""
        folder = None if isinstance(source, pd.DataFrame) else loading.folder_of(source, options)
        if folder is None:
            yield loading.records_of(source, _without_tables(source, options))
            return
        stored_paths = self.rows["path"].tolist()
        if all((folder / path).is_file() for path in stored_paths):
            yield _unlabelled_files(folder, stored_paths)
        # A file may have been renamed, or moved into a class folder.
        yield _unlabelled_files(folder, image_files.listed(folder))

    def _rows_in(self, table: ImageTable, by_digest: bool) -> np.ndarray:
        """For each row here, that of the table with the same name and digest, or with `by_digest` any name; or -1."""
        digests = _as_hex(table.digests)
        same_file = {key: row for row, key in enumerate(zip(table.names, digests, strict=True))}
        same_content = {digest: row for row, digest in enumerate(digests)} if by_digest else {}
        keys = zip(self.rows["path"], self.rows["digest"], strict=True)
        rows = np.array([same_file.get((path, digest), same_content.get(digest, -1)) for path, digest in keys])
        if by_digest and rows.min() < 0 and _PIXEL_DIGEST in self.rows and table.thumbnails is not None:
            # A rating or a geotag changes a file, but not its pixels.
            same_pixels = {digest: row for row, digest in enumerate(_as_hex(pixel_digests(table.thumbnails)))}
            rows = np.where(rows >= 0, rows, [same_pixels.get(digest, -1) for digest in self.rows[_PIXEL_DIGEST]])
        return rows

    # Columns.

    def _annotations(self) -> dict[str, list[_Annotation]]:
        """By digest. Identical files have one each."""
        annotations = collections.defaultdict(list)
        columns = (self._cells("label"), self._cells("factor"), self.rows["split"], self._cells("site"))
        for digest, labels, factors, split, site in zip(self.rows["digest"], *columns, strict=True):
            # Which unlabelled images stand in for validation follows from the rest.
            annotations[digest].append(_Annotation(labels, factors, split if any(labels) else "", site))
        return {digest: sorted(same_image) for digest, same_image in annotations.items()}

    def _cells(self, kind: str) -> list[tuple[str, ...]]:
        return list(map(tuple, self.rows[self._columns(kind)].to_numpy().tolist()))

    def _columns(self, kind: str) -> list[str]:
        return [name for name in self.rows.columns if name.partition("_")[0] == kind]

    def _marked(self, column: str) -> np.ndarray:
        return self.rows[column].to_numpy() == "1"

    def _numbers(self, column: str) -> np.ndarray:
        return pd.to_numeric(self.rows[column]).to_numpy(np.float32)

    def _class_ids(self, factor: str) -> np.ndarray:
        ids = {name: index for index, name in enumerate(self.facts["value_names"][factor])} | {"": UNLABELLED}
        return self.rows[_column("label", factor)].map(ids).to_numpy(np.int32)

    def _files(self, is_wanted: np.ndarray) -> set[Path]:
        return {Path(self.facts["folder"], path).resolve() for path in self.rows["path"][is_wanted]}


def _count_changes(before: Sequence[_Annotation], after: Sequence[_Annotation]) -> dict[str, int]:
    """Among the files of one content."""
    labelled_before = sum(any(annotation.labels) for annotation in before)
    labelled_after = sum(any(annotation.labels) for annotation in after)
    counts = {
        "new image": max(len(after) - len(before), 0),
        "removed image": max(len(before) - len(after), 0),
        "new label": max(labelled_after - labelled_before, 0),
        "removed label": max(labelled_before - labelled_after, 0),
    }
    if not any(counts.values()):
        for field, noun in enumerate(("label", "factor value", "split", "site")):
            counts[f"changed {noun}"] = sum(old[field] != new[field] for old, new in zip(before, after, strict=True))
    return counts


def _same_place(folder: Path, other: Path | None) -> bool:
    return other is not None and folder.resolve() == other.resolve()


def _unlabelled_files(folder: Path, paths: Sequence[str]) -> Records:
    return Records({}, {}, np.zeros(len(paths), int), folder, paths)


def _without_tables(source: Any, options: Options) -> Options:
    """The options that find a source's images alone. Its sites may have come from a table that is not needed now."""
    headings = [table_columns.key(str(name)) for name in source] if isinstance(source, pd.DataFrame) else []
    has_sites = table_columns.key(options.site_column or "") in headings
    return options.changed(labels=(), factors=(), site_column=options.site_column if has_sites else None)


def _column(kind: str, factor: str) -> str:
    return kind if factor == ONLY_HEAD else f"{kind}_{factor}"


def _as_marks(values: np.ndarray) -> np.ndarray:
    return np.array(["0", "1"], object)[values.astype(int)]


def _as_hex(digests: np.ndarray) -> list[str]:
    return [digest.tobytes().hex() for digest in digests]
