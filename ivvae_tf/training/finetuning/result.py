"""What fine-tuning has found: which classifiers the model keeps, and their logits for labels that they had not seen."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ivvae_tf.core import files
from ivvae_tf.probe.probe import CrossValidated


class Trial(NamedTuple):
    """One depth's cross-validated error on so many `labels`, without and with it, and its mean `share`."""

    depth: str
    kept: bool
    share: float
    labels: int
    error_before: float | None
    error_after: float | None
    seconds: float


@dataclasses.dataclass(frozen=True)
class FinetuningResult:
    """For a training split of N images and C classes in all heads.

    Attributes:
        trials: in the order in which they were made.
        probe_share: of each logit, [C].
        tuned_logits: the sum of the kept classifiers' cross-validated logits at their shares, [N, C]; NaN where they
            have none.
        skipped: why nothing was tried, or "".
    """

    trials: Sequence[Trial] = ()
    probe_share: np.ndarray = dataclasses.field(default_factory=lambda: np.ones(0))
    tuned_logits: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 0)))
    skipped: str = ""

    @property
    def is_tuned(self) -> bool:
        return any(trial.kept for trial in self.trials)

    def cross_validated(self, of_probe: Sequence[CrossValidated]) -> list[CrossValidated]:
        """Each head's logits as the blend gives them. Only these may calibrate it, as it has memorised its labels."""
        if not self.is_tuned:
            return list(of_probe)
        heads = []
        start = 0
        for rows, logits in of_probe:
            columns = slice(start, start + logits.shape[1])
            start = columns.stop
            if (self.probe_share[columns] < 1).any():
                logits = self.probe_share[columns] * logits + self.tuned_logits[rows, columns]
            is_known = ~np.isnan(logits).any(1)
            heads.append(CrossValidated(rows[is_known], logits[is_known]))
        return heads

    def to_metrics(self) -> dict[str, Any]:
        return {"trials": [trial._asdict() for trial in self.trials], "skipped": self.skipped}

    def save(self, file: Path) -> None:
        summary = np.frombuffer(json.dumps(self.to_metrics()).encode(), np.uint8)
        with files.replacing(file) as partial:
            np.savez_compressed(partial, summary=summary, probe_share=self.probe_share, tuned_logits=self.tuned_logits)

    @classmethod
    def load(cls, file: Path) -> Self:
        with np.load(file) as stored:
            summary = json.loads(stored["summary"].tobytes())
            trials = [Trial(**trial) for trial in summary["trials"]]
            return cls(trials, stored["probe_share"], stored["tuned_logits"], summary["skipped"])
