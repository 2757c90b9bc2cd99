"""A trained run, and all that can be asked of it."""

import contextlib
import dataclasses
import functools
import html
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from ivvae_tf import figures, serving
from ivvae_tf.analysis import audit, file_predictions, photo_inputs, queries
from ivvae_tf.analysis.counterfactuals import redrawer as redrawings
from ivvae_tf.analysis.counterfactuals.site_redrawer import SiteRedrawer, asked_sites
from ivvae_tf.config import sources
from ivvae_tf.config.schema import IN_MEMORY, Config
from ivvae_tf.core import plugins
from ivvae_tf.core.decision import Decision
from ivvae_tf.core.errors import InputError, check_choice
from ivvae_tf.data.split_names import TRAIN
from ivvae_tf.data.table import ImageTable
from ivvae_tf.figures.pictures import ClassChoice
from ivvae_tf.probe.probe import Probe
from ivvae_tf.report.review import too_few_labels
from ivvae_tf.runs import saved_models
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.runs.manifest import Manifest
from ivvae_tf.runs.migrate import old_data, old_folder
from ivvae_tf.runs.planning import restore_table
from ivvae_tf.runs.request import Request
from ivvae_tf.runs.results import calibration, drawing, output_files, redrawn_files
from ivvae_tf.runs.workdir import Workdir
from ivvae_tf.training.state import model_digest
from ivvae_tf.vae import IVVAE
from ivvae_tf.vae.predicting import predict, with_predictions
from ivvae_tf.vae.reading import Reader


class Run:
    """A trained run: one version of a workdir. Get one from `ivvae_tf.run` or `Run.open`.

    In a notebook it shows its report.

    Example:
        run = ivvae_tf.Run.open("runs/photos")
        run.metrics["test"]["error"]
        run.predict("new_photos").sort_values("novelty")
    """

    def __init__(
        self,
        workdir: Workdir,
        version: int,
        request: Request,
        model: IVVAE | None = None,
        table: ImageTable | None = None,
    ) -> None:
        self._workdir = workdir
        self._version = version
        self._request = request
        self._model = model
        self._loaded_table = table

    @classmethod
    def open(
        cls,
        workdir: str | Path,
        *,
        version: int | None = None,
        dataset: Any = None,
        labels: Any = None,
        data_dir: str | Path | None = None,
        trust_code: bool = False,
    ) -> Self:
        """Opens a stored run. Its data are read only when something needs them.

        Args:
            workdir: the experiment's folder.
            version: which of its versions. By default the newest that has finished.
            dataset: its data, if they have moved or were given in memory.
            labels: its tables of labels, if they have moved. Only a run of format 1 or 2 reads them, once.
            data_dir: where TensorFlow Datasets keeps its data.
            trust_code: import the modules that the run's settings name. Without this, opening imports nothing.
        """
        experiment = Workdir(Path(workdir).expanduser())
        version = experiment.checked_number(version)
        folder = experiment.version(version)
        config = folder.read_config()
        if trust_code:
            for name in config.own_code:
                plugins.load(name)
        stored = {key: value for key, value in config.to_settings().items() if key in ("dataset", "data")}
        moved = Request.from_arguments(dataset, labels, data_dir=data_dir)
        # A DataFrame's files are still where they were.
        if moved.in_memory is None and stored["dataset"] == IN_MEMORY:
            stored["dataset"] = folder.read_record().get("data", {}).get("folder") or IN_MEMORY
        return cls(experiment, version, dataclasses.replace(moved, settings=sources.combine([stored, moved.settings])))

    @property
    def workdir(self) -> Path:
        """The folder of this run's results: the workdir, or `versions/N` in it once a later one has finished."""
        return self._workdir.path if self._workdir.shows(self._version) else self._folder.path

    @property
    def version(self) -> int:
        """Its number in the workdir, from 1. Training again on changed data adds the next."""
        return self._version

    @property
    def data_folder(self) -> Path | None:
        """The folder that the paths in the run's tables start from, if it has one that is still there."""
        recorded = self._folder.read_record().get("data", {}).get("folder") or ""
        for folder in map(Path, (self._request.config.dataset, recorded)):
            if folder.is_absolute() and folder.is_dir():
                return folder
        return None

    @property
    def model(self) -> IVVAE:
        """The trained `IVVAE`, with its optimizer."""
        if self._model is None:
            self._model = self._folder.read_model(with_optimizer=True)
            if self._model.extractor:
                self._model.extractor = self._model.extractor.replace(cache_dir=self._request.config.data.cache_dir)
        return self._model

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`: the scores under `test`, and the `warnings`."""
        return self._folder.read_metrics()

    @property
    def history(self) -> pd.DataFrame:
        """A row for each epoch, and a column for each logged term."""
        return pd.DataFrame(self._folder.read_history()).astype({"epoch": int, "step": int})

    @property
    def settings(self) -> Mapping[str, Any]:
        """Every setting that the run used, as nested tables."""
        return self._folder.read_config().to_settings()

    @property
    def images(self) -> pd.DataFrame:
        """A row for each of the run's images, read from the run itself: it needs neither the files nor their labels.

        The columns are `path`, `digest`, `split`, `held_out`, `copy_group`, the `group` of related images, any
        `site`, `label`, and `learnt`, which says whether training saw that label. Each of several heads has its own
        last two, and a known factor has `factor_NAME`.
        """
        return self._manifest.to_frame()

    def predict(self, images: Any, sites: Any = None, *, min_recall: float | None = None) -> pd.DataFrame:
        """A row for each image: its `path`, `class`, `confidence`, `novelty`, style, `p_CLASS`es and `needs_review`.

        Args:
            images: a file, a folder, or a list of them; or images [N, H, W, C], whose `path` is their position.
            sites: for a run with sites, the name of one for all the images or for each, where None is unknown. An
                unknown site is inferred from the image. The last column has the `site` that was used.
            min_recall: at least this share of each class's new images get their class or `needs_review`. By default
                the run's own, which is 0.9 unless it was given another.
        """
        return pd.concat(self.predict_in_parts(images, sites, min_recall=min_recall), ignore_index=True)

    def predict_in_parts(
        self, images: Any, sites: Any = None, *, min_recall: float | None = None
    ) -> Iterator[pd.DataFrame]:
        """The rows of `predict`, a few hundred at a time, so that any number of files fits in memory."""
        decision = self._decision(min_recall)
        for names, predictions in file_predictions.predict_in_parts(self.model, images, self.data_folder, sites):
            yield dataclasses.replace(predictions, decision=decision).to_frame(
                self.model.latents, names, self.model.sites
            )

    def embed(self, images: Any, sites: Any = None) -> np.ndarray:
        """The features that the classifier reads, float32 [N, F], with any site's effect taken out.

        Without a backbone they are the class probabilities and the style. The arguments are those of `predict`, but a
        file that cannot be read is refused, so that row n is always image n.
        """
        given = file_predictions.files_in(images, self.data_folder) or images
        return predict(self.model, Reader(self.model).at_sites(given, sites), with_novelty=False).embeddings

    def audit(self) -> pd.DataFrame:
        """A row for each of the run's images, in the order of `images`. A run on your own images has it as `audit.csv`.

        The columns are `path`, `split`, `label`, the predicted `class`, its `confidence`, the `doubt` of a training
        label, `novelty`, `needs_review`, `copy_group`, `group` and `far_from_labels`. With sites there are `site` and
        `site_inferred` too. Each of several heads has its own `label_HEAD`, `class_HEAD`, `confidence_HEAD` and
        `doubt_HEAD`.
        """
        return audit.audit_frame(self._predicted_table, self._audit_probe, self.model.latents)

    def suggest(self, count: int = 50, images: Any = None) -> pd.DataFrame:
        """The unlabelled images most worth labelling: `path`, an empty `label`, `predicted` and `confidence`.

        They come from the run's own data, or from the files or folder in `images`. Fill in `label`, and add the
        table to the `labels` of the next run.
        """
        if images is None:
            return queries.suggest_from_table(self._predicted_table, self._audit_probe, count)
        labelled, held_out = self._folder.read_labelled_files()
        return queries.suggest_from_files(self.model, images, self.data_folder, labelled, held_out, count)

    def doubts(self, count: int = 50) -> pd.DataFrame:
        """The labels likeliest to be wrong: `path`, `label`, the likeliest other `class`, and a `doubt` from 0 to 1.

        Above one half, that class is likelier than the label. With several heads, a column names the `head`.
        """
        return queries.likely_label_errors(self._predicted_table, self._audit_probe, count)

    def neighbours(self, image: Any, by: str = "style", classes: Any = None, count: int = 8) -> pd.DataFrame:
        """The run's own images that are nearest to one, the nearest first: `path`, `class` and `distance`.

        Args:
            image: a file, or an image [H, W] or [H, W, C]. If it is among the run's images, it finds itself.
            by: "style" for colour and layout whatever the class, or "features" for likeness in all respects.
            classes: only images of this class or these, by label or else by prediction. A dict by head, for several.
            count: how many images in all.
        """
        return queries.nearest_neighbours(self.model, self._predicted_table, image, by, classes, count)

    def redraw(self, images: Any, classes: Any = None, *, sites: Any = None, head: str | None = None) -> pd.DataFrame:
        """Redraws each image as other classes, at its own size, with parts of the run's training photos.

        A row for each image and class has the `path`, the `class`, the `image` and its `mask` as Pillow's, the share
        of the area that has `changed`, the `confidence` in that class afterwards, whether the model now takes it for
        that class (`reached`), and the list of `sources`. Without a backbone the decoder draws the whole image.
        A photo's alpha channel and colour profile are kept.

        Args:
            images: a file, a folder, or a list of them; or images [N, H, W, C], whose `path` is their position.
            classes: one or several, by name or id. By default, every class but the image's predicted one.
            sites: one or several, to redraw each image as a photo of that site instead, and keep its class. The table
                then also has the `site` and the `site_confidence`, and `reached` asks for both site and class.
            head: the head that the classes belong to, where there are several.
        """
        return pd.DataFrame(self.redraw_in_parts(images, classes, sites=sites, head=head))

    def redraw_in_parts(
        self, images: Any, classes: Any = None, *, sites: Any = None, head: str | None = None
    ) -> Iterator[dict[str, Any]]:
        """The rows of `redraw` as dicts, one at a time, so that any number of large photos fits in memory."""
        choices = redrawings.asked_classes(self.model, classes, head)
        site_ids = [] if sites is None else asked_sites(self.model, sites)
        for photo in photo_inputs.readable(self._loaders(images)):
            yield from self._redraw_photo(photo, choices, classes is None, site_ids)

    def redraw_to_folder(self, images: Any, output: str | Path, classes: Any = None, *, sites: Any = None) -> int:
        """Writes each row of `redraw` as `CLASS/NAME.png`, and their table as `redrawings.csv`. Returns how many.

        `output` is a new or empty folder. Given one that the same model has filled with the same classes and sites, it
        resumes, and draws only the photos that are not there yet.
        """
        model = self.model
        choices = redrawings.asked_classes(model, classes, None)
        site_ids = [] if sites is None else asked_sites(model, sites)
        targets = [tuple(redrawings.class_columns(model.latents, choice).values()) for choice in choices]
        if site_ids:
            targets = [(*target, model.sites[site]) for target, site in itertools.product(targets, site_ids)]
        job = {"model": model_digest(model), "targets": sorted(targets), "by_default": classes is None}
        folder = redrawn_files.RedrawingFolder(Path(output).expanduser(), job, targets, self.data_folder)
        photos = photo_inputs.readable(self._loaders(images))
        return folder.write(photos, lambda photo: self._redraw_photo(photo, choices, classes is None, site_ids))

    def evidence(self, images: Any, classes: Any = None, *, head: str | None = None) -> np.ndarray:
        """How much each place of N images speaks for a class, float32 [N, H, W]. Below 0 it speaks against it.

        A patch head's maps show only what speaks for the class.
        H and W are the images' own if they share one size of up to 1,024 pixels a side. Otherwise each map covers its
        whole image at the size at which the classifier sees it.

        Args:
            images: as for `redraw`.
            classes: one name or id for all the images, or one for each. By default, each image's predicted class.
            head: the head that the classes belong to, where there are several.
        """
        return redrawings.evidence(self._redrawer, self._loaders(images), classes, head)

    def draw(
        self,
        figure: str = "styles",
        images: Any = None,
        *,
        indices: Sequence[Any] = (),
        classes: Any = None,
        count: int = 8,
        seed: int = 0,
    ) -> figures.Figure | figures.Animation:
        """A figure that a notebook shows and that `.savefig(path)` writes.

        Args:
            figure: "styles", "samples", "reconstructions", "traversals", "animated_traversals", "interpolation",
                "nearest_styles", "class_changes" or "evidence".
            images: files, a folder, or images [N, H, W, C].
            indices: images of the test split, by position. With neither, the first `count` of them are drawn.
            classes: the classes to draw: ids or names, or a dict of them by head. By default all.
            count: the rows of samples, or of test images.
            seed: of the samples.
        """
        check_choice("figure", figure, drawing.FIGURES)
        subject = drawing.Subject(self._redrawer, images, indices, classes, count, seed, self.data_folder)
        return drawing.FIGURES[figure](subject)

    def evaluate(self) -> dict[str, Any]:
        """Writes the scores, the figures and the report again, and returns the `metrics`.

        A run of format 3 or older also gets its `needs_review` fitted.
        """
        table = self._table
        probe = self._training_probe()
        with self._folder.locked():
            if not self.model.decision.margins:
                training = calibration.cross_validated_labels(self._folder, self.model, probe)
                calibration.fit_review(self._config, self.model, table, training)
                self._folder.write_model(self.model)
            history = self._folder.read_history()
            output_files.write_results(self._folder, self._config, self.model, table, probe, history)
            self._workdir.publish(self._version)
        return self.metrics

    def export(
        self,
        output: str | Path | None = None,
        format: str = serving.SAVED_MODEL,
        *,
        min_recall: float | None = None,
        int8: bool = False,
    ) -> Path:
        """Writes the model for serving, and returns its path.

        Args:
            output: the folder of numbered SavedModels, or the `.onnx` or `.tflite` file. By default it lies in the
                run's folder.
            format: "tf_saved_model" for the next version with all signatures, "onnx" for `serving_default` in one
                file, or "litert" for the classifier.
            min_recall: as for `predict`.
            int8: store the weights of an ONNX or LiteRT file as 8-bit integers.
        """
        serving.check_format(format, int8)
        with _deciding_by(self.model, self._decision(min_recall)):
            if output:
                return self._export_to(Path(output).expanduser(), format, int8)
            # In the run's own folder, a training process would take the unfinished export for a leftover.
            with self._folder.locked():
                if format == serving.SAVED_MODEL:
                    return self._export_to(self._folder.serving_folder, format, int8)
                file = self._export_to(self._folder.export_file(format), format, int8)
                self._workdir.publish(self._version)
                return self.workdir / file.name

    def summary(self) -> str:
        """The main scores, the warnings, and where the files are."""
        return output_files.summary(RunDir(self.workdir), self._folder)

    def __repr__(self) -> str:
        return f"Run.open({str(self.workdir)!r})"

    def _repr_html_(self) -> str | None:
        if not self._folder.report_file.exists():
            return None
        # A frame keeps the page's styles and script apart from the notebook's.
        page = html.escape(self._folder.report_file.read_text(encoding="utf-8"))
        return f'<iframe title="Report" sandbox="allow-scripts" width="100%" height="800" srcdoc="{page}"></iframe>'

    def _decision(self, min_recall: float | None) -> Decision:
        """The model's own, with that `min_recall`. It warns of a promise that the labels cannot keep."""
        decision = self.model.decision.with_min_recall(min_recall)
        if min_recall and not decision.margins:
            raise InputError(
                f"{self.workdir} has no rule for needs_review yet. Let its training finish or, if it is from version "
                "0.3 or older, run evaluate on it once."
            )
        for index, head in enumerate(self.model.latents.heads if min_recall else ()):
            counts = [margins.groups for margins in decision.margins[index]]
            of_head = f" of {head.name}" if len(self.model.latents.heads) > 1 else ""
            for warning in too_few_labels(
                head.class_names, counts, decision.min_recall, of_head, bool(self.model.extractor)
            ):
                warnings.warn(warning, stacklevel=3)
        return decision

    def _export_to(self, output: Path, format: str, int8: bool) -> Path:
        if format == serving.SAVED_MODEL:
            return saved_models.export_next(self.model, output)
        self.model.export(output, format, int8)
        return output

    def _loaders(self, images: Any) -> list[photo_inputs.PhotoLoader]:
        return photo_inputs.loaders_for(self.model, images, self.data_folder)

    def _redraw_photo(
        self, photo: photo_inputs.Photo, choices: Sequence[ClassChoice], by_default: bool, site_ids: Sequence[int]
    ) -> Iterator[dict[str, Any]]:
        """`by_default` says that the user named no classes."""
        if site_ids:
            yield from self._site_redrawer.rows(photo, choices, by_default, site_ids)
            return
        for redrawing in self._redrawer.redrawn(photo, choices, others_only=by_default):
            yield redrawing.row(self.model.latents, photo.path)

    @property
    def _folder(self) -> RunDir:
        # The first version moves into a folder of its own when the second begins.
        return self._workdir.version(self._version)

    @property
    def _config(self) -> Config:
        return self._request.relocate(self._folder.read_config())

    @functools.cached_property
    def _redrawer(self) -> redrawings.Redrawer:
        return redrawings.Redrawer(self.model, lambda: self._predicted_table)

    @functools.cached_property
    def _site_redrawer(self) -> SiteRedrawer:
        return SiteRedrawer(self._redrawer)

    @functools.cached_property
    def _manifest(self) -> Manifest:
        manifest = self._folder.read_manifest() or old_data.recover_manifest(self._folder, self._request)
        if manifest is None:
            raise InputError(
                f"{self._request.config.dataset} does not hold the data that {self.workdir} was trained on."
            )
        if "unverified" in manifest.facts:
            warnings.warn(
                f"Some images or labels differ from those that {self.workdir} was trained on, and a run of its format "
                "does not say which. Its test split is kept.",
                stacklevel=2,
            )
        if self._folder.read_manifest() is None:
            # A folder that is read-only or in use stays as it is.
            with contextlib.suppress(OSError, InputError), self._folder.locked():
                old_folder.upgrade(self._folder, manifest, lambda: self.model)
        return manifest

    @functools.cached_property
    def _table(self) -> ImageTable:
        """The run's own images, with their features."""
        if self._loaded_table is not None:
            return self._loaded_table
        source = Path(self._request.config.dataset)
        if self._request.in_memory is None and source.is_absolute() and not source.exists():
            raise InputError(
                f"This needs the images that the run was trained on, and they are no longer in {source}. Say where "
                "they are with --dataset=FOLDER, or Run.open(workdir, dataset=FOLDER)."
            )
        table = restore_table(self._manifest, self._folder, self._request)
        extractor = self.model.extractor
        if extractor is None:
            return table
        return table.replace(
            features=extractor.embed(table.originals), tuned_logits=extractor.tuned_logits(table.originals)
        )

    @functools.cached_property
    def _predicted_table(self) -> ImageTable:
        return with_predictions(self.model, self._table)

    @functools.cached_property
    def _audit_probe(self) -> Probe:
        return audit.audit_probe(self._predicted_table)

    def _training_probe(self) -> Probe | None:
        """The one that the model started from."""
        train = self._table.in_split(TRAIN)
        if train.features is None or self.model.extractor is None:
            return None
        site_count = len(train.info.site_names)
        probe = Probe.from_features(
            train.features, train.training_labels, train.class_sizes, train.fold_groups, train.site_ids, site_count
        )
        return probe.with_names(self.model.extractor.name_scores(train.features))


@contextlib.contextmanager
def _deciding_by(model: IVVAE, decision: Decision) -> Iterator[None]:
    own_decision = model.decision
    model.decision = decision
    try:
        yield
    finally:
        model.decision = own_decision
