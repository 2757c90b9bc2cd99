import csv

import numpy as np
import pytest
from helpers import command, folder_content, read_csv
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ivvae_tf import InputError
from ivvae_tf.sweeps import Sweep, tables

GRIDS = [{"objective": {"vector_independence": [0, 4], "tc_style": [1, 2]}}, {"objective": ["vae", "beta_vae"]}]
SWEEP = Sweep.parse(
    {"dataset": "mnist", "sweep": {"seeds": [0, 1, 2], "grid": GRIDS, "compare": "objective.vector_independence"}}
)


def test_grids_expand_and_pair_with_cases_that_differ_only_in_the_compared_setting():
    assert [SWEEP.baseline(case).name for case in SWEEP.cases] == [
        *["vector_independence=0, tc_style=1", "vector_independence=0, tc_style=2"] * 2,
        *["objective=vae", "objective=beta_vae"],
    ]


@given(st.integers(1, 25))
def test_shards_cover_every_run_once(count):
    names = [(trial.case.name, trial.seed) for index in range(count) for trial in SWEEP.shard(f"{index}/{count}")]
    assert len(names) == len(set(names)) == 18


def test_intervals_are_students_and_pair_only_shared_seeds():
    baseline, case = SWEEP.cases[0], SWEEP.cases[2]
    values = {baseline.name: {0: 1.0, 1: 5.0, 2: 9.0, 3: 50.0}, case.name: {2: 10.5, 0: 2.0, 1: 5.5}}
    results = {name: {seed: {"elbo": value} for seed, value in runs.items()} for name, runs in values.items()}
    paired = tables.paired_difference(SWEEP, results, case, "elbo")
    np.testing.assert_allclose(paired.interval, stats.ttest_rel([2, 5.5, 10.5], [1, 5, 9]).confidence_interval())
    own = tables.mean_over_seeds(results, case, "elbo")
    np.testing.assert_allclose(own.interval, stats.ttest_1samp([2, 5.5, 10.5], 0).confidence_interval())
    assert "| 3 | +1.0 ± 1.2 |" in tables.markdown(SWEEP, results)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (None, r"needs a \[sweep\] table"),
        ({"seed": [0]}, "Did you mean 'seeds'"),
        ({"seeds": []}, "empty list"),
        ({"grid": {"seed": [0, 1]}}, "belong in sweep.seeds"),
        ({"grid": {"objective.name": ["iv_vae", "vae"], "objective.tc_style": 1}}, "case objective=vae.*does not use"),
        ({"grid": {"model.style": [2, 3]}, "compare": "style"}, "Did you mean 'model.style'"),
    ],
)
def test_mistakes_show_before_any_run(table, message):
    with pytest.raises(InputError, match=message):
        Sweep.parse({"dataset": "mnist", "sweep": table})


@pytest.mark.parametrize("shard", ["2/2", "1", "0/0", "-1/2"])
def test_a_bad_shard_is_named(shard):
    with pytest.raises(InputError, match="i from 0 to n-1"):
        SWEEP.shard(shard)


@pytest.mark.slow
def test_shards_fill_one_table_and_finished_runs_are_kept(sprites, tmp_path, capsys, without_figures):
    file, workdir = tmp_path / "sweep.toml", tmp_path / "sweep"
    file.write_text(
        f"dataset = '{sprites}'\nrecipe = 'paper'\nmodel = {{image_shape = [8, 8, 1], style = 2}}\n"
        "training.epochs = 1\n[sweep]\nseeds = [3]\n[sweep.grid]\ndata.labels_per_class = [0, 4]\n"
    )
    command("sweep", f"--config={file}", f"--workdir={workdir}", "--shard=0/2")
    assert "1 of 2 runs have finished" in capsys.readouterr().out
    unsupervised = folder_content(workdir / "labels_per_class=0")
    assert b'"validation": 0' in (workdir / "labels_per_class=0/seed=3/metrics.json").read_bytes()
    (logged,) = read_csv(workdir / "labels_per_class=0/seed=3/history.csv")
    assert {"loss", "val_loss", "error", "val_error"} & set(logged) == {"loss", "val_loss"}
    command("sweep", f"--config={file}", f"--workdir={workdir}")
    assert folder_content(workdir / "labels_per_class=0") == unsupervised
    with (workdir / "summary.csv").open() as summary:
        first, second = (row for row in csv.DictReader(summary) if row["score"] == "elbo")
    assert float(second["difference"]) == pytest.approx(float(second["mean"]) - float(first["mean"]))
    assert {"scores.png", "independence.png", "runs.csv", "summary.md"} < {path.name for path in workdir.iterdir()}
