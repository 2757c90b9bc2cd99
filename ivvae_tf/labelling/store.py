"""Keeps a person's answers on disk, with undo and redo."""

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
from ivvae_tf.labelling.table_file import TableFile

_LONGEST_NAME = 200
_UNDO_DEPTH = 200
_CLASSES_CHANGED = "Another tab or program has changed the classes. Look at them again."


class Notes(pydantic.BaseModel):
    """What a table of labels has no place for. Images go by their paths.

    Attributes:
        classes: the names in the order of their keys, those without labels too.
        skipped: the images that the person passed over.
        confirmed: the label that the person has checked, of each image that was up for review.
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
    """One answer about some `images`, with what it changed. `new_rows` are those that it added to the table."""

    number: int
    text: str
    images: Sequence[str]
    labels_before: Mapping[str, str]
    labels_after: Mapping[str, str]
    new_rows: Sequence[str]
    notes_before: Notes
    notes_after: Notes


@dataclasses.dataclass(frozen=True)
class State:
    """The answers at one moment.

    Attributes:
        labels: each image's label, or "".
        notes: the classes, the skips and the checked labels.
        steps: those that can be undone, the next one last.
        undone: those that can be redone, the next one last.
    """

    labels: Mapping[str, str]
    notes: Notes
    steps: Sequence[Step]
    undone: Sequence[Step] = ()


class Store:
    """The labels of the images in `folder`, in the CSV file at `path`, with the notes in a hidden file beside it.

    Each change starts from what is on disk and is on disk when it returns, so threads and processes can share a table.
    """

    def __init__(self, path: Path, folder: Path, options: Options) -> None:
        # A link to the table stays a link.
        self.path = path.resolve()
        self._folder = folder
        self._options = options
        self._notes_file = self.path.with_name(f".{self.path.name}.notes")
        self._thread_lock = threading.Lock()
        self._file_lock = filelock.FileLock(self.path.with_name(f".{self.path.name}.lock"))
        self._table = TableFile(self.path, folder, options)
        self._steps: collections.deque[Step] = collections.deque(maxlen=_UNDO_DEPTH)
        self._undone: list[Step] = []
        self._step_numbers = itertools.count(1)

    def state(self) -> State:
        with self._locked() as notes:
            return State(dict(self._table.labels), notes, list(self._steps), list(self._undone))

    def declare(self, names: Sequence[str]) -> None:
        """Puts these classes first, but not over what the person has made of the same ones. It is no step to undo."""
        with self._locked() as notes:
            given: list[str] = []
            for name in names:
                given.append(self._checked_name(name, [*notes.classes, *notes.declared, *given]))
            earlier = [name.casefold() for name in notes.declared]
            # A name that was given before and is no class now has been renamed, merged or removed.
            wanted = [name for name in given if name in notes.classes or name.casefold() not in earlier]
            extends_earlier = bool(earlier) and earlier == [name.casefold() for name in given[: len(earlier)]]
            classes = _unique(notes.classes + wanted if extends_earlier else wanted + notes.classes)

            # Classes that only folders give are found again, unless a later start reads those folders as no classes.
            named = {*self._read_notes().classes, *wanted}
            while classes and classes[-1] not in named:
                classes.pop()
            notes.classes = classes
            notes.declared = given or notes.declared
            self._write_notes(notes)

    def add(self, name: str) -> None:
        with self._locked() as notes:
            name = self._checked_name(name, notes.classes)
            if name in notes.classes:
                raise InputError(f"There is a class called {name!r} already.")
            class_names.check_count("label", len(notes.classes) + 1)
            self._commit(f"added “{name}”", notes, classes=[*notes.classes, name])

    def remove(self, name: str) -> None:
        with self._locked() as notes:
            _check_class(name, notes)
            if name in self._table.labels.values():
                raise InputError(f"The class {name!r} has labels. Merge it into another instead.")
            self._commit(f"removed “{name}”", notes, classes=[other for other in notes.classes if other != name])

    def rename(self, names: Mapping[str, str], seen: Seen | None = None) -> None:
        """Gives classes new names, all at once, so that two can swap theirs. Those that then share one are merged."""
        with self._locked(seen) as notes:
            if seen and seen.classes != notes.classes:
                raise Outdated(_CLASSES_CHANGED)
            unchanged = [name for name in notes.classes if name not in names]
            new_names: dict[str, str] = {}
            texts = []
            for old, typed in names.items():
                _check_class(old, notes)
                taken = [*unchanged, *new_names.values()]
                new = self._checked_name(typed, taken)
                texts.append(f"merged “{old}” into “{new}”" if new in taken else f"renamed “{old}” to “{new}”")
                new_names[old] = new

            # A class that is merged gives up its key, and the one that takes it in keeps its own.
            classes = [new_names.get(name, name) for name in notes.classes if new_names.get(name) not in unchanged]
            labels = {image: new_names[label] for image, label in self._table.labels.items() if label in new_names}
            self._commit(
                ", ".join(texts),
                notes,
                labels=labels,
                classes=_unique(classes),
                confirmed=_renamed(notes.confirmed, new_names),
                rejected=_renamed(notes.rejected, new_names),
            )

    def label(self, images: Sequence[str], name: str, rejected: Sequence[str] = (), seen: Seen | None = None) -> None:
        """Gives the `images` that class, and notes that the `rejected` ones are not of it."""
        with self._locked(seen) as notes:
            current = self._unchanged_since([*images, *rejected], seen)
            _check_class(name, notes)
            accepted = [image for image in images if image in current]
            text = f"{counted(len(accepted), 'image')} as “{name}”"
            outdated = set(images) - current
            if outdated:
                text += f", but not {len(outdated)} with a newer answer from elsewhere"

            confirmed = dict(notes.confirmed)
            rejections = notes.rejected | {image: name for image in rejected if image in current}
            for image in accepted:
                rejections.pop(image, None)
                # Someone who changes a label has looked twice, so it does not come up for review again.
                if self._table.labels.get(image):
                    confirmed[image] = name
            labels = dict.fromkeys(accepted, name)
            self._commit(text, notes, accepted, labels, confirmed=confirmed, rejected=rejections)

    def keep(self, images: Sequence[str], seen: Seen | None = None) -> None:
        with self._locked(seen) as notes:
            checked = {image: self._table.labels.get(image, "") for image in self._unchanged_since(images, seen)}
            self._commit(f"kept {counted(len(checked), 'label')}", notes, images, confirmed=notes.confirmed | checked)

    def skip(self, images: Sequence[str]) -> None:
        with self._locked() as notes:
            skipped = _unique([*notes.skipped, *images])
            self._commit(f"skipped {counted(len(images), 'image')}", notes, images, skipped=skipped)

    def unskip(self) -> None:
        with self._locked() as notes:
            self._commit("brought back the skipped images", notes, skipped=[])

    def undo(self, number: int) -> Sequence[str]:
        """Takes back the last step, which must have that `number`, and returns its images."""
        with self._locked():
            if not self._steps or self._steps[-1].number != number:
                raise Outdated("Another tab has answered since. Undo again to take back the latest answer.")
            step = self._steps[-1]
            self._replace_labels(step.labels_after, step.labels_before, step.new_rows)
            self._write_notes(step.notes_before)
            self._undone.append(self._steps.pop())
            return step.images

    def redo(self, number: int) -> None:
        """Repeats the step that was last undone, which must have that `number`."""
        with self._locked():
            if not self._undone or self._undone[-1].number != number:
                raise Outdated("Another tab has answered since, so that answer cannot be redone.")
            step = self._undone[-1]
            self._replace_labels(step.labels_before, step.labels_after)
            self._write_notes(step.notes_after)
            self._steps.append(self._undone.pop())

    @contextlib.contextmanager
    def _locked(self, seen: Seen | None = None) -> Iterator[Notes]:
        """The notes, with every class that has a label, while the table is current and no one else writes."""
        # This comes first, since taking the lock would make a moved folder anew.
        if not self.path.is_file():
            raise InputError(
                f"The table of labels has been moved or deleted. Put it back at {self.path}, "
                "or start the label command again with --labels set to its new place."
            )
        with self._thread_lock, self._file_lock:
            if not self._table.is_current:
                self._table = TableFile(self.path, self._folder, self._options)
            notes = self._read_notes()
            in_use, _ = class_names.numbered("label", list(set(self._table.labels.values())))
            spellings = {name.casefold(): name for name in in_use}
            noted = [spellings.get(name.casefold(), name) for name in notes.classes]
            notes.classes = _unique(noted + in_use)
            if seen and seen.classes != notes.classes[: len(seen.classes)]:
                raise Outdated(_CLASSES_CHANGED)
            yield notes

    def _unchanged_since(self, images: Sequence[str], seen: Seen | None) -> set[str]:
        """Those images whose label is still the one that was in view. It raises if that leaves none."""
        if seen is None:
            return set(images)
        labels = self._table.labels
        unchanged = {image for image in images if seen.labels.get(image, "") == labels.get(image, "")}
        if images and not unchanged:
            label = labels.get(images[0])
            change = f"is now labelled “{label}”" if label else "has lost its label"
            raise Outdated(f"{images[0]} {change}, through another tab or program. That newer answer stays.")
        return unchanged

    def _commit(
        self,
        text: str,
        notes: Notes,
        images: Sequence[str] = (),
        labels: Mapping[str, str] | None = None,
        **note_changes: list[str] | dict[str, str],
    ) -> None:
        """Writes the new labels and notes as one step to undo."""
        labels = labels or {}
        step = Step(
            number=next(self._step_numbers),
            text=text,
            images=images,
            labels_before={image: self._table.labels.get(image, "") for image in labels},
            labels_after=labels,
            new_rows=[image for image in labels if not self._table.has_row(image)],
            notes_before=notes,
            notes_after=notes.model_copy(update=note_changes),
        )
        if labels:
            self._table.write(labels)
        self._steps.append(step)
        self._undone.clear()
        if step.notes_after != self._read_notes():
            self._write_notes(step.notes_after)

    def _replace_labels(self, old: Mapping[str, str], new: Mapping[str, str], rows_to_drop: Sequence[str] = ()) -> None:
        """Gives images their `new` label, unless another program has changed the `old` one."""
        changes = {image: label for image, label in new.items() if self._table.labels.get(image) == old[image]}
        if changes:
            self._table.write(changes, changes.keys() & rows_to_drop)

    def _checked_name(self, typed: str, existing: Sequence[str]) -> str:
        """The name as it will be read from the table. Names that differ only in letter case are one class."""
        name = label_cells.plain(normal(typed))
        has_control_characters = any(unicodedata.category(character) in ("Cc", "Cs") for character in name)
        if not name or len(name) > _LONGEST_NAME or has_control_characters:
            raise InputError(f"A class needs a name of 1 to {_LONGEST_NAME} printable characters; received {name!r}.")
        for other in existing:
            if other.casefold() == name.casefold():
                return other
        if label_cells.missing([name]) and not self._options.literal_labels:
            raise InputError(f"In a table, {name!r} stands for no label. Choose another name, such as 'other'.")
        return name

    def _read_notes(self) -> Notes:
        if not self._notes_file.exists():
            return Notes()
        try:
            return Notes(**json.loads(self._notes_file.read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{self._notes_file} is damaged. Delete it; it holds no label.") from error

    def _write_notes(self, notes: Notes) -> None:
        files.write_text(self._notes_file, json.dumps(notes.model_dump()))


def _check_class(name: str, notes: Notes) -> None:
    if name not in notes.classes:
        raise Outdated(f"There is no class called {name!r}. Another tab may have renamed it.")


def _renamed(class_by_image: Mapping[str, str], new_names: Mapping[str, str]) -> dict[str, str]:
    return {image: new_names.get(name, name) for image, name in class_by_image.items()}


def _unique(names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(names))
