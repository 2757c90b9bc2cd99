"""A workdir is one experiment. Each training on changed data is a version of it.

The first version lies in the workdir itself. From the second on, each lies in `versions/N`, and the workdir holds
a copy of the newest finished version's results, so that a path such as `model.keras` always means the newest model.
"""

import dataclasses
import shutil
from collections.abc import Iterable
from pathlib import Path

from ivvae_tf.core import files
from ivvae_tf.core.errors import InputError
from ivvae_tf.runs.folder import VERSIONS_FOLDER, RunDir


@dataclasses.dataclass(frozen=True)
class Workdir:
    path: Path

    @property
    def root(self) -> RunDir:
        return RunDir(self.path)

    def numbers(self) -> list[int]:
        """Of the versions that have begun, in ascending order."""
        return self._archived_numbers() or ([1] if self.root.holds_run else [])

    def version(self, number: int) -> RunDir:
        """Where that version lies, or will lie."""
        if number == 1 and not self._archived_numbers():
            return self.root
        return self._subfolder(number)

    def next_number(self) -> int:
        return max(self.numbers(), default=0) + 1

    def newest_finished(self) -> int:
        """For want of a finished version, the first. It raises if there is none."""
        numbers = self.numbers()
        if not numbers:
            self.root.read_record()
            return 1
        finished = [number for number in numbers if self.version(number).has_finished_once]
        return finished[-1] if finished else numbers[-1]

    def checked_number(self, number: int | None) -> int:
        """The version that a user names, or by default the newest finished one."""
        if number is None:
            return self.newest_finished()
        if number not in self.numbers():
            raise InputError(f"{self.path} has no version {number!r}. Its versions are {self.numbers()}.")
        return number

    def shows(self, number: int) -> bool:
        """Whether the results at the root are those of that version."""
        return self.version(number).read_record() == self.root.read_record() and number == self.newest_finished()

    def make_room(self) -> None:
        """Before a second version begins, gives the first a folder of its own. The caller holds the root's lock."""
        if self._archived_numbers() or not self.root.holds_run:
            return
        with files.replacing(self._subfolder(1).path) as partial:
            partial.mkdir()
            _copy([*self.root.result_files, *self.root.training_files, *self.root.frame_files], partial)
        for path in (self.root.checkpoints_folder, self.root.tensorboard_folder):
            files.remove(path)

    def publish(self, number: int) -> None:
        """Shows that version's results at the root, if it is the newest finished one. The caller holds the lock."""
        version = self.version(number)
        if version == self.root or number != self.newest_finished():
            return
        shown = version.written_results()
        # A file that no version wrote is the user's, and stays.
        for other in map(self.version, self.numbers()):
            for name in set(other.written_results()) - set(shown):
                files.remove(self.path / name)
        for name in shown:
            with files.replacing(self.path / name) as partial:
                shutil.copyfile(version.path / name, partial)

    def _subfolder(self, number: int) -> RunDir:
        return RunDir(self.path / VERSIONS_FOLDER / str(number))

    def _archived_numbers(self) -> list[int]:
        folders = (self.path / VERSIONS_FOLDER).glob("*")
        return sorted(int(folder.name) for folder in folders if folder.name.isdecimal() and RunDir(folder).holds_run)


def _copy(paths: Iterable[Path], folder: Path) -> None:
    for path in paths:
        if path.is_dir():
            shutil.copytree(path, folder / path.name, copy_function=shutil.copyfile)
        elif path.exists():
            shutil.copyfile(path, folder / path.name)
