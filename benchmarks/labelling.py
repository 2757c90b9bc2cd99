"""What choosing the labels gains, how well wrong labels are found, and how fast the labelling page answers.

python benchmarks/labelling.py photos/trash photos/flowers photos/cifar --plot=docs/labelling.png

Each folder has train/<class>/ and test/<class>/. The training folders play the person, and the test images give the
error. The comparison of doubts needs `pip install cleanlab`.
"""

import argparse
import itertools
import json
import tempfile
import threading
import time
import urllib.parse
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn import linear_model, metrics, model_selection

import ivvae_tf
from ivvae_tf import labelling
from ivvae_tf.analysis.acquisition import acquire
from ivvae_tf.config.resolve import resolve
from ivvae_tf.config.schema import IN_MEMORY
from ivvae_tf.data.options import Options
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.labelling import loading, start
from ivvae_tf.labelling.active_learner import ActiveLearner
from ivvae_tf.labelling.server import Page
from ivvae_tf.labelling.store import Notes, State

LABELS_A_CLASS = (2, 4, 6, 8, 12, 16, 20)
TRAINED_AT = 12


class Task:
    """One set. The `pool` is its training images, which are all that a probe sees."""

    def __init__(self, folder: Path, backbone: str) -> None:
        self.name = folder.name
        self.folder = folder.resolve()
        self.whole, options = loading.load_table(self.folder, Options())
        (self.classes,) = self.whole.class_names.values()
        pool = self.whole.take(np.flatnonzero(self.whole.learnable))
        self.truth = pool.labels[:, 0]
        self.pool = pool.replace(factors=dict.fromkeys(pool.factors, self.labels([])))
        self.fit_probe = loading.probe_fitter(self.pool, options, backbone)
        settings = resolve({"dataset": IN_MEMORY, "model": {"backbone": backbone}}, self.pool).model
        self.extractor = FeatureExtractor.load(settings.backbone, settings.backbone_size)
        # Without labels, the views have their default weights.
        self.features = self.fit_probe(self.pool.labels).table_features

    def labels(self, rows: Sequence[int]) -> np.ndarray:
        labels = np.full_like(self.truth, -1)
        labels[rows] = self.truth[rows]
        return labels

    def error(self, rows: Sequence[int]) -> float:
        """In percent, of the probe that a run on those labels would start from."""
        probe = self.fit_probe(self.labels(rows)[:, None])
        test = self.whole.take(np.flatnonzero(self.whole.held_out))
        features = self.extractor(test.originals).fuse(probe.fusion)
        return 100 * np.mean(probe.classifiers[0].logits(features).argmax(1) != test.labels[:, 0])


def on_the_page(task: Task, seed: int) -> Iterator[int]:
    """The page shows the next image at once, so each was chosen before the answer to the last was known."""
    learner = ActiveLearner(task.pool, task.fit_probe, seed)
    state = State({}, Notes(classes=list(task.classes)), ())
    shown = learner.advice(state, "label")[0].rows[0]
    while True:
        following = next(row for row in learner.advice(state, "label")[0].rows if row != shown)
        state.labels[task.pool.names[shown]] = task.classes[task.truth[shown]]
        yield shown
        shown = following


def by_suggest(task: Task, seed: int) -> Iterator[int]:
    """In rounds of two labels a class."""
    rows: list[int] = []
    while True:
        probe = task.fit_probe(task.labels(rows)[:, None])
        chosen = acquire(probe, task.pool.learnable, 2 * len(task.classes), seed=seed).tolist()
        rows += chosen
        yield from chosen


def at_random(task: Task, seed: int) -> Iterator[int]:
    return iter(np.random.default_rng(seed).permutation(len(task.truth)).tolist())


WAYS = {"random": at_random, "page": on_the_page, "--suggest": by_suggest}


def curves(tasks: Sequence[Task], seeds: range) -> pd.DataFrame:
    records = []
    for task, (way, order), seed in itertools.product(tasks, WAYS.items(), seeds):
        rows = list(itertools.islice(order(task, seed), LABELS_A_CLASS[-1] * len(task.classes)))
        records += [(task.name, way, n, task.error(rows[: n * len(task.classes)])) for n in LABELS_A_CLASS]
    return pd.DataFrame(records, columns=["set", "way", "labels a class", "error"])


def plot(errors: pd.DataFrame, file: Path) -> None:
    figure = Figure((9, 3), dpi=110, layout="constrained")
    sets = errors.groupby("set", sort=False)
    for axes, (name, own) in zip(figure.subplots(1, len(sets), squeeze=False)[0], sets, strict=True):
        for way, colour in zip(WAYS, ("#777777", "#2557d6", "#d9730d"), strict=True):
            spread = own[own.way == way].groupby("labels a class").error.agg(["mean", "min", "max"])
            axes.plot(spread["mean"], "o-", color=colour, markersize=3, label=way)
            axes.fill_between(spread.index, spread["min"], spread["max"], color=colour, alpha=0.13, linewidth=0)
        axes.set(title=name, xlabel="labels a class, on average", xticks=LABELS_A_CLASS, ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("test error (%)")
    figure.axes[0].legend(frameon=False)
    figure.savefig(file)


def trained(task: Task, seed: int, backbone: str) -> dict[str, Any]:
    rows = list(itertools.islice(on_the_page(task, seed), TRAINED_AT * len(task.classes)))
    given, whole = {task.pool.names[row] for row in rows}, task.whole
    table = pd.DataFrame({"path": whole.names, "label": np.array(task.classes)[whole.labels[:, 0]]})
    with tempfile.TemporaryDirectory() as workdir:
        labels = table[table.path.isin(given) | whole.held_out]
        run = ivvae_tf.run(
            task.folder, labels=labels, class_folders="none", backbone=backbone, workdir=workdir, seed=seed
        )
        assert run.metrics["labels_used"]["train"] == len(rows)
        errors = {"set": task.name, "probe": task.error(rows), "train": 100 * run.metrics["test"]["error"]}
    print(f"Seed {seed}: {errors}", flush=True)
    return errors


def doubted(task: Task, seed: int) -> Iterator[dict[str, Any]]:
    """How well each method ranks the flipped tenth of 20 labels a class."""
    from cleanlab.rank import get_label_quality_scores

    generator, size = np.random.default_rng(seed), len(task.classes)
    rows = np.sort(np.concatenate([generator.permutation(np.flatnonzero(task.truth == c))[:20] for c in range(size)]))
    labels, flipped = task.labels(rows), generator.choice(rows, len(rows) // 10, replace=False)
    labels[flipped] = (labels[flipped] + generator.integers(1, size, len(flipped))) % size
    found = labelling.doubts(task.features, labels, size, len(rows))
    scores = {"doubts": found.doubt[np.argsort(found.rows)]}
    for strength, method in itertools.product((1, 100), ("self_confidence", "normalized_margin")):
        regression = linear_model.LogisticRegression(C=strength, max_iter=1000)
        probs = model_selection.cross_val_predict(regression, task.features[rows], labels[rows], method="predict_proba")
        scores[f"cleanlab, C={strength}, {method}"] = -get_label_quality_scores(labels[rows], probs, method=method)
    for name, own in scores.items():
        is_flipped = np.isin(rows, flipped)
        precision, area = metrics.average_precision_score(is_flipped, own), metrics.roc_auc_score(is_flipped, own)
        yield {"set": task.name, "method": name, "average precision": precision, "AUROC": area}


def speed(tasks: Sequence[Task], backbone: str) -> pd.DataFrame:
    """Times requests to a real server, for one flat folder that holds the images of all the sets."""
    files = [
        (task.folder / path, f"{task.name} {task.classes[label]}")
        for task in tasks
        for path, label in zip(task.whole.names, task.whole.labels[:, 0], strict=True)
    ]
    records = []
    with tempfile.TemporaryDirectory() as place:
        truth = {f"{number}{file.suffix}": name for number, (file, name) in enumerate(files)}
        for link, (file, _) in zip(truth, files, strict=True):
            Path(place, link).symlink_to(file)
        for count in (200, len(files) // 2):
            table = pd.Series(truth, name="label").sample(count, random_state=0)
            table.to_csv(Path(place, "labels.csv"), index_label="path")
            timed = requests(start.open_page(Path(place), Options(), backbone=backbone), truth)
            records += [(f"{count:,} labels of {len(files):,}", *record) for record in timed]
    times = pd.DataFrame(records, columns=["table", "request", "ms"]).groupby(["table", "request"], sort=False).ms
    return times.agg(median="median", slowest="max")


def requests(page: Page, truth: dict[str, str]) -> list[tuple[str, float]]:
    server, address = page.listening()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    root, _, token = address.partition("?")
    opener, records = urllib.request.build_opener(urllib.request.ProxyHandler({})), []

    def ask(name: str, path: str, body: Any = None, /, **query: Any) -> bytes:
        url, headers = f"{root}{path}?{token}&{urllib.parse.urlencode(query)}", {"Content-Type": "application/json"}
        began = time.perf_counter()
        with opener.open(urllib.request.Request(url, body and json.dumps(body).encode(), headers)) as response:
            content = response.read()
        records.append((name, 1000 * (time.perf_counter() - began)))
        return content

    for turn in range(30):
        image = json.loads(ask("refit and choose", "views/label"))["images"][0]
        ask("image", f"images/{image['id']}", side=900)
        if turn % 10 == 9:
            ask("grid", "views/grid", name=truth[image["path"]])
            ask("review", "views/review")
        ask("save an answer", "label", {"images": [image["id"]], "name": truth[image["path"]]})
    server.shutdown()
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--backbone", default="dinov2_small")
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--plot", type=Path, help="where to draw the error against the labels")
    parser.add_argument("--skip", nargs="*", default=[], choices=["choice", "doubts", "speed"])
    parser.add_argument("--train", action="store_true", help="also train a run on each set's and seed's labels")
    flags = parser.parse_args()
    tasks, seeds = [Task(folder, flags.backbone) for folder in flags.folders], range(flags.seeds)

    def show(title: str, table: pd.DataFrame, decimals: int) -> None:
        print(f"\n{title}\n{table.round(decimals).to_string()}", flush=True)

    if "choice" not in flags.skip:
        errors = curves(tasks, seeds)
        means = errors.pivot_table("error", ["way", "set"], "labels a class", sort=False)
        show("Test error (%)", means, 1)
        for way in list(WAYS)[1:]:
            ratios = means.loc[way] / means.loc["random"]
            ratios.loc["mean"] = ratios.mean()
            show(f"{way} over random. Targets: a mean of 0.75 at 4 and 0.85 at 12, and none above 1", ratios, 2)
        if flags.plot:
            plot(errors, flags.plot)
    if "doubts" not in flags.skip:
        ranks = pd.DataFrame(record for task in tasks for seed in seeds for record in doubted(task, seed))
        show("Finding flipped labels. Target: doubts is no worse", ranks.pivot_table(None, "method", "set"), 3)
    if "speed" not in flags.skip:
        show("Milliseconds. Target: 200", speed(tasks, flags.backbone), 0)
    if flags.train:
        runs = pd.DataFrame(trained(task, seed, flags.backbone) for task in tasks for seed in seeds)
        show(f"Test error (%) at {TRAINED_AT} labels a class. Target: train is no worse", runs.groupby("set").mean(), 1)


if __name__ == "__main__":
    main()
