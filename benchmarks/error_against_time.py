"""Plots the validation error of runs against their training time.

python benchmarks/error_against_time.py docs/error_against_time.png runs/paper runs/tuned
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ivvae_tf.runs.folder import RunDir

figure = Figure((6, 3.4), dpi=130, layout="constrained")
axes = figure.subplots()
for run in (RunDir(Path(workdir)) for workdir in sys.argv[2:]):
    history, config = run.read_history(), run.read_config()
    label = f"{config.recipe} recipe, {config.training.epochs} epochs"
    axes.plot(np.cumsum(history["seconds"]) / 60, 100 * np.array(history["val_error"]), ".-", label=label)
axes.set(xlabel="minutes of training", ylabel="validation error, %", yscale="log", xlim=(0, None))
axes.set_yticks(ticks := [0.5, 1, 2, 5, 10, 20, 50], map(str, ticks))
axes.grid(alpha=0.3)
axes.legend()
figure.savefig(sys.argv[1])
