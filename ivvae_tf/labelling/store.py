"""Keeps a person's answers on disk, and takes them back."""

import collections
import contextlib
import dataclasses
import itertools
import json
import threading
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import filelock
import pydantic

from ivvae_tf.core import files
from ivvae_tf.core.errors import InputError
from ivvae_tf.data import class_names
from ivvae_tf.data.findings import counted
from ivvae_tf.data.options import Options
from ivvae_tf.data.tables import label_cells
from ivvae_tf.data.tables.file_index import normal
from ivvae_tf.labelling import table_file

_LONGEST_NAME = 200
_STEPS_KEPT = 200
_CLASSES_CHANGED = "Another tab or program has changed the classes. Look at them again."


class Notes(pydantic.BaseModel):
    """What a table of labels has no place for. Images go by their paths.

    Attributes:
        classes: the names in the order of their keys, those without labels too.
        skipped: the images that the person passed over.
        confirmed: the label that the person has checked, of each image that was doubted.
        rejected: the class that each image was said not to be.
        declared: the classes that were last given at a start, whatever has become of them since.
    """

    classes: list[str] = []
    skipped: list[str] = []
    confirmed: dict[str, str] = {}
    rejected: dict[str, str] = {}
    declared: list[str] = []


class Seen(pydantic.BaseModel):
    """What the person had in view on answering: the `classes`, and the `labels` of some images, with "" for none."""

    classes: list[str]
    labels: dict[str, str] = {}


class Outdated(InputError):
    """An answer is about a state that has changed since it was shown."""


@dataclasses.dataclass(frozen=True)
class Step:
    """One answer about some `images`, with the labels and notes `before` it and the labels `after` it."""

    number: int
    text: str
    images: Sequence[str]
    before: Mapping[str, str]
    after: Mapping[str, str]
    new_rows: Sequence[str]
    notes: Notes


@dataclasses.dataclass(frozen=True)
class State:
    """The answers at one moment: each image's label or "", the notes, and the steps that can be undone."""

    labels: Mapping[str, str]
    notes: Notes
    steps: Sequence[Step]


class Store:
    """The labels of the images in `folder`, in the CSV file at `path`, with the notes in a hidden file beside it.

    Each change starts from what is on disk and is on disk when it returns, so threads and processes can share a table.
    """

    def __init__(self, path: Path, folder: Path, options: Options) -> None:
        # A link to the table stays a link.
        self.path, self._folder, self._options = path.resolve(), folder, options
        self._notes_file = self.path.with_name(f".{self.path.name}.notes")
        self._locks = threading.Lock(), filelock.FileLock(self.path.with_name(f".{self.path.name}.lock"))
        self._table = table_file.TableFile(self.path, folder, options)
        self._steps: collections.deque[Step] = collections.deque(maxlen=_STEPS_KEPT)
        self._numbers = itertools.count(1)

    def state(self) -> State:
        with self._opened() as notes:
            return State(dict(self._table.labels), notes, list(self._steps))

    def declare(self, names: Sequence[str]) -> None:
        """Puts these classes first, but not over what the person has made of the same ones. It is no step to undo."""
        with self._opened() as notes:
            given: list[str] = []
            for name in names:
                given.append(self._spelled(name, [*notes.classes, *notes.declared, *given]))
            earlier = [name.casefold() for name in notes.declared]
            wanted = [name for name in given if name in notes.classes or name.casefold() not in earlier]
            keeps_order = earlier and earlier == [name.casefold() for name in given[: len(earlier)]]
            notes.classes = list(dict.fromkeys(notes.classes + wanted if keeps_order else wanted + notes.classes))
            notes.declared = given or notes.declared
            self._write_notes(notes)

    def add(self, name: str) -> None:
        with self._opened() as notes:
            if (name := self._spelled(name, notes.classes)) in notes.classes:
                raise InputError(f"There is a class called {name!r} already.")
            class_names.check_count("label", len(notes.classes) + 1)
            self._step(f"added “{name}”", notes, classes=[*notes.classes, name])

    def remove(self, name: str) -> None:
        with self._opened() as notes:
            if _known(name, notes) in self._table.labels.values():
                raise InputError(f"The class {name!r} has labels. Merge it into another instead.")
            self._step(f"removed “{name}”", notes, classes=[other for other in notes.classes if other != name])

    def rename(self, names: Mapping[str, str], seen: Seen | None = None) -> None:
        """Gives classes new names, all at once, so that two can swap theirs. Those that then share one are merged."""
        with self._opened(seen) as notes:
            if seen and seen.classes != notes.classes:
                raise Outdated(_CLASSES_CHANGED)
            taken, new, texts = [name for name in notes.classes if name not in names], {}, []
            for name, to in names.items():
                new[_known(name, notes)] = to = self._spelled(to, taken)
                texts.append(f"merged “{name}” into “{to}”" if to in taken else f"renamed “{name}” to “{to}”")
                taken.append(to)
            # A class that is merged gives up its key, and the one that takes it in keeps its own.
            staying = [name for name in notes.classes if name not in new]
            classes = [new.get(name, name) for name in notes.classes if new.get(name) not in staying]
            self._step(
                ", ".join(texts),
                notes,
                labels={image: new[label] for image, label in self._table.labels.items() if label in new},
                classes=list(dict.fromkeys(classes)),
                confirmed={image: new.get(name, name) for image, name in notes.confirmed.items()},
                rejected={image: new.get(name, name) for image, name in notes.rejected.items()},
            )

    def label(self, images: Sequence[str], name: str, rejected: Sequence[str] = (), seen: Seen | None = None) -> None:
        """Gives the `images` that class, and notes that the `rejected` ones are not of it."""
        with self._opened(seen) as notes:
            still = self._as_seen([*images, *rejected], seen)
            newer = {*images} - still
            images, rejected = ([image for image in some if image in still] for some in (images, rejected))
            labels = dict.fromkeys(images, _known(name, notes))
            # Someone who changes a label has looked twice, so it is not doubted again.
            corrected = {image: name for image in images if self._table.labels.get(image)}
            self._step(
                f"{counted(len(images), 'image')} as “{name}”"
                + (f", but not {len(newer)} with a newer answer from elsewhere" if newer else ""),
                notes,
                images,
                labels,
                confirmed=notes.confirmed | corrected,
                rejected={
                    image: own
                    for image, own in (notes.rejected | dict.fromkeys(rejected, name)).items()
                    if image not in labels
                },
            )

    def keep(self, images: Sequence[str], seen: Seen | None = None) -> None:
        with self._opened(seen) as notes:
            checked = {image: self._table.labels.get(image, "") for image in self._as_seen(images, seen)}
            self._step(f"kept {counted(len(checked), 'label')}", notes, images, confirmed=notes.confirmed | checked)

    def skip(self, images: Sequence[str]) -> None:
        with self._opened() as notes:
            skipped = list(dict.fromkeys([*notes.skipped, *images]))
            self._step(f"skipped {counted(len(images), 'image')}", notes, images, skipped=skipped)

    def unskip(self) -> None:
        with self._opened() as notes:
            self._step("brought back the skipped images", notes, skipped=[])

    def undo(self, number: int) -> Sequence[str]:
        """Takes back the last step, which must have that `number`, and returns its images."""
        with self._opened():
            if not self._steps or self._steps[-1].number != number:
                raise Outdated("Another tab has answered since. Undo again to take back the latest answer.")
            step = self._steps[-1]
            # What another program has changed since stays.
            labels = {
                image: own for image, own in step.before.items() if self._table.labels.get(image) == step.after[image]
            }
            if labels:
                self._table.write(labels, labels.keys() & step.new_rows)
            self._write_notes(step.notes)
            return self._steps.pop().images

    @contextlib.contextmanager
    def _opened(self, seen: Seen | None = None) -> Iterator[Notes]:
        """The notes, with every class that has a label, while the table is current and no one else writes."""
        with self._locks[0], self._locks[1]:
            if not self._table.is_current:
                self._table = table_file.TableFile(self.path, self._folder, self._options)
            notes, used = self._read_notes(), class_names.numbered("label", list(set(self._table.labels.values())))[0]
            spellings = {name.casefold(): name for name in used}
            notes.classes = list(dict.fromkeys([*(spellings.get(n.casefold(), n) for n in notes.classes), *used]))
            if seen and seen.classes != notes.classes[: len(seen.classes)]:
                raise Outdated(_CLASSES_CHANGED)
            yield notes

    def _as_seen(self, images: Sequence[str], seen: Seen | None) -> set[str]:
        """Those images whose label is still the one that was in view. It raises if that leaves none."""
        labels = self._table.labels
        still = {image for image in images if not seen or seen.labels.get(image, "") == labels.get(image, "")}
        if images and not still:
            now = f"is now labelled “{labels[images[0]]}”" if labels.get(images[0]) else "has lost its label"
            raise Outdated(f"{images[0]} {now}, through another tab or program. That newer answer stays.")
        return still

    def _step(
        self,
        text: str,
        notes: Notes,
        images: Sequence[str] = (),
        labels: Mapping[str, str] | None = None,
        **changes: object,
    ) -> None:
        labels = labels or {}
        before = {image: self._table.labels.get(image, "") for image in labels}
        new_rows = [image for image in labels if not self._table.has_row(image)]
        if labels:
            self._table.write(labels)
        self._steps.append(Step(next(self._numbers), text, images, before, labels, new_rows, notes))
        if (changed := notes.model_copy(update=changes)) != self._read_notes():
            self._write_notes(changed)

    def _spelled(self, name: str, others: Sequence[str]) -> str:
        """The name as it will be read from the table. Names that differ only in letter case are one class."""
        name = label_cells.plain(normal(name))
        if not name or len(name) > _LONGEST_NAME or any(unicodedata.category(c) in ("Cc", "Cs") for c in name):
            raise InputError(f"A class needs a name of 1 to {_LONGEST_NAME} printable characters; received {name!r}.")
        name = next((other for other in others if other.casefold() == name.casefold()), name)
        if name not in others and label_cells.missing([name]) and not self._options.literal_labels:
            raise InputError(f"In a table, {name!r} stands for no label. Choose another name, such as 'other'.")
        return name

    def _read_notes(self) -> Notes:
        try:
            return Notes(**json.loads(self._notes_file.read_bytes())) if self._notes_file.exists() else Notes()
        except (ValueError, TypeError) as error:
            raise InputError(f"{self._notes_file} is damaged. Delete it; it holds no label.") from error

    def _write_notes(self, notes: Notes) -> None:
        files.write_text(self._notes_file, json.dumps(notes.model_dump()))


def _known(name: str, notes: Notes) -> str:
    if name not in notes.classes:
        raise Outdated(f"There is no class called {name!r}. Another tab may have renamed it.")
    return name
