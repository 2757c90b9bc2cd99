"""The commands that the page offers. Each names the run, so that it can be pasted into a shell as it is."""

import dataclasses
from pathlib import Path

from ivvae_tf.core.text import flag


@dataclasses.dataclass(frozen=True)
class Commands:
    """For the run in `workdir`, whose data are on disk.

    Attributes:
        workdir: an absolute path.
        data_folder: the absolute path of its image files, if it has such.
        has_own_code: whether its settings name modules of the user's.
    """

    workdir: Path
    data_folder: Path | None = None
    has_own_code: bool = False

    @property
    def suggest(self) -> str:
        """Lists the images to label next. It is empty for a run without image files."""
        if self.data_folder is None:
            return ""
        return self._on_run("predict", flag("images", self.data_folder), "--suggest=50", "--output=next.csv")

    @property
    def counterfactuals(self) -> str:
        return self._on_run("generate", "--figure=class_changes", "--count=2", "--output=class_changes.png")

    @property
    def repeat(self) -> str:
        config = flag("config", self.workdir / "config.toml")
        return f"python -m ivvae_tf.train {config} {flag('workdir', f'{self.workdir}-again')}"

    def _on_run(self, command: str, *flags: str) -> str:
        words = [f"python -m ivvae_tf.{command}", flag("workdir", self.workdir), *flags]
        if self.has_own_code:
            words.append("--trust_code")
        return " ".join(words)
