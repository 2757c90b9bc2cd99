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
from ivvae_tf.core import plugins
from ivvae_tf.core.errors import InputError, check_choice
from ivvae_tf.figures.pictures import ClassChoice
from ivvae_tf.model import IVVAE
from ivvae_tf.model.answers import Answers
from ivvae_tf.model.reading import Reader
from ivvae_tf.runs import folder as rundir
from ivvae_tf.runs import layers, lineage, planning
from ivvae_tf.runs.config import IN_MEMORY
from ivvae_tf.runs.experiment import Experiment
from ivvae_tf.runs.memory import Memory
from ivvae_tf.runs.migrate import old_data, old_folder
from ivvae_tf.runs.request import Request
from ivvae_tf.runs.results import (
    audit,
    drawing,
    output_files,
    photo_inputs,
    questions,
    redrawings,
    redrawn_files,
    replaceable,
    site_redrawings,
)
from ivvae_tf.runs.results.survey import Survey


class Run:
    """A run's folder. Get one from `ivvae_tf.run` or `Run.open`. In a notebook it shows its report.

    Example:
        run = ivvae_tf.Run.open("runs/photos")
        run.metrics["test"]["error"]
        run.predict("new_photos").sort_values("novelty")
    """

    def __init__(
        self, folder: rundir.RunDir, request: Request, model: IVVAE | None = None, experiment: Experiment | None = None
    ) -> None:
        self._folder, self._request, self._model, self._experiment = folder, request, model, experiment

    @classmethod
    def open(
        cls,
        workdir: str | Path,
        *,
        dataset: Any = None,
        labels: Any = None,
        data_dir: str | Path | None = None,
        trust_code: bool = False,
    ) -> Self:
        """Opens a stored run. Its data are read only when something needs them.

        Args:
            workdir: the run's folder.
            dataset: its data, if they have moved or were given in memory.
            labels: its tables of labels, if they have moved. Only a run of format 1 or 2 reads them, once.
            data_dir: where TensorFlow Datasets keeps its data.
            trust_code: import the modules that the run's settings name. Without this, opening imports nothing.
        """
        folder = rundir.RunDir(Path(workdir).expanduser())
        folder.read_record()
        if trust_code:
            for name in folder.read_config().own_code:
                plugins.load(name)
        stored = {key: value for key, value in folder.read_config().to_settings().items() if key in ("dataset", "data")}
        moved = Request.of(dataset, labels, data_dir=data_dir)
        # A DataFrame's files are still where they were.
        if moved.in_memory is None and stored["dataset"] == IN_MEMORY:
            stored["dataset"] = folder.read_record().get("data", {}).get("folder") or IN_MEMORY
        return cls(folder, dataclasses.replace(moved, settings=layers.combine([stored, moved.settings])))

    @property
    def workdir(self) -> Path:
        """The run's folder."""
        return self._folder.path

    @property
    def data_folder(self) -> Path | None:
        """The folder that the paths in the run's tables start from, if it has one that is still there."""
        given = Path(self._request.config.dataset)
        return given if given.is_absolute() and given.is_dir() else questions.data_folder(self._folder)

    @property
    def model(self) -> IVVAE:
        """The trained `IVVAE`, with its optimizer."""
        if self._model is None:
            self._model = self._folder.read_model(with_optimizer=True)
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

        The columns are `path`, `digest`, `split`, `held_out`, `copy_group`, any `site`, `label`, and `learnt`, which
        says whether training saw that label. Each of several heads has its own last two, and a known factor has
        `factor_NAME`.
        """
        return self._memory.frame()

    def predict(self, images: Any, sites: Any = None) -> pd.DataFrame:
        """A row for each image: its `path`, `class`, `confidence`, `novelty`, style, and `p_CLASS` for each class.

        Args:
            images: a file, a folder, or a list of them; or images [N, H, W, C], whose `path` is their position.
            sites: for a run with sites, the name of one for all the images or for each, where None is unknown. An
                unknown site is inferred from the image. The last column has the `site` that was used.
        """
        return pd.concat(self.predict_in_parts(images, sites), ignore_index=True)

    def predict_in_parts(self, images: Any, sites: Any = None) -> Iterator[pd.DataFrame]:
        """The rows of `predict`, a few hundred at a time, so that any number of files fits in memory."""
        for names, answers in questions.answers_in_parts(self.model, images, self.data_folder, sites):
            yield answers.table(self.model.latents, names, self.model.sites)

    def embed(self, images: Any, sites: Any = None) -> np.ndarray:
        """The features that the classifier reads, float32 [N, F], with any site's effect taken out.

        Without a backbone they are the class probabilities and the style. The arguments are those of `predict`, but a
        file that cannot be read is refused, so that row n is always image n.
        """
        given = questions.files_in(images, self.data_folder) or images
        return Answers.of(self.model, Reader(self.model).at_sites(given, sites), with_novelty=False).features

    def audit(self) -> pd.DataFrame:
        """A row for each of the run's images, in the order of `images`. A run on your own images has it as `audit.csv`.

        The columns are `path`, `split`, `label`, the predicted `class`, its `confidence`, the `doubt` of a training
        label, `novelty`, `copy_group` and `far_from_labels`. With sites there are `site` and `site_inferred` too.
        Each of several heads has its own `label_HEAD`, `class_HEAD`, `confidence_HEAD` and `doubt_HEAD`.
        """
        return audit.table(self._survey)

    def suggest(self, count: int = 50, images: Any = None) -> pd.DataFrame:
        """The unlabelled images most worth labelling: `path`, an empty `label`, `predicted` and `confidence`.

        They come from the run's own data, or from the files or folder in `images`. Fill in `label`, and add the
        table to the `labels` of the next run.
        """
        if images is None:
            return questions.suggestions(self._survey, count)
        return questions.suggestions_among(images, self.model, self._folder, count)

    def doubts(self, count: int = 50) -> pd.DataFrame:
        """The labels likeliest to be wrong: `path`, `label`, the likeliest other `class`, and a `doubt` from 0 to 1.

        Above one half, that class is likelier than the label. With several heads, a column names the `head`.
        """
        return questions.doubts(self._survey, count)

    def neighbours(self, image: Any, by: str = "style", classes: Any = None, count: int = 8) -> pd.DataFrame:
        """The run's own images that are nearest to one, the nearest first: `path`, `class` and `distance`.

        Args:
            image: a file, or an image [H, W] or [H, W, C]. If it is among the run's images, it finds itself.
            by: "style" for colour and layout whatever the class, or "features" for likeness in all respects.
            classes: only images of this class or these, by label or else by prediction. A dict by head, for several.
            count: how many images in all.
        """
        return questions.neighbours(self._survey, image, by, classes, count)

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
        choices = redrawings.asked(self.model, classes, head)
        site_ids = [] if sites is None else site_redrawings.asked(self.model, sites)
        for photo in photo_inputs.readable(self._loaders(images)):
            yield from self._redraw_photo(photo, choices, classes is None, site_ids)

    def redraw_to_folder(self, images: Any, output: str | Path, classes: Any = None, *, sites: Any = None) -> int:
        """Writes each row of `redraw` as `CLASS/NAME.png`, and their table as `redrawings.csv`. Returns how many.

        `output` is a new or empty folder. Given one that the same model has filled with the same classes and sites, it
        resumes, and draws only the photos that are not there yet.
        """
        model = self.model
        choices = redrawings.asked(model, classes, None)
        site_ids = [] if sites is None else site_redrawings.asked(model, sites)
        targets = [tuple(redrawings.class_columns(model.latents, choice).values()) for choice in choices]
        if site_ids:
            targets = [(*target, model.sites[site]) for target, site in itertools.product(targets, site_ids)]
        job = {"model": redrawings.model_digest(model), "targets": sorted(targets), "by_default": classes is None}
        folder = redrawn_files.RedrawingFolder(Path(output).expanduser(), job, targets, self.data_folder)
        photos = photo_inputs.readable(self._loaders(images))
        return folder.write(photos, lambda photo: self._redraw_photo(photo, choices, classes is None, site_ids))

    def evidence(self, images: Any, classes: Any = None, *, head: str | None = None) -> np.ndarray:
        """How much each place of N images speaks for a class, float32 [N, H, W]. Below 0 it speaks against it.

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
        """Writes the scores, the figures and the report again, and returns the `metrics`."""
        experiment = self._survey.experiment
        with self._folder.locked():
            output_files.write(experiment, self.model, self._folder, self._folder.read_history())
        return self.metrics

    def export(self, output: str | Path | None = None, format: str = "tf_saved_model") -> Path:
        """Writes the model for serving, and returns its path.

        Args:
            output: the folder of numbered SavedModels, or the `.tflite` file. By default it lies in the run's folder.
            format: "tf_saved_model" for the next version with all signatures, or "litert" for the classifier.
        """
        check_choice("format", format, serving.FORMATS)
        model = self.model
        if format == "litert":
            file = Path(output).expanduser() if output else self._folder.litert_file
            replaceable.check_litert(file)
            model.export(file, format)
            return file
        # In the run's own folder, a training process would take the unfinished export for a leftover.
        with contextlib.nullcontext() if output else self._folder.locked():
            version = rundir.next_version(Path(output).expanduser() if output else self._folder.serving_folder)
            rundir.export_whole(model, version)
        return version

    def summary(self) -> str:
        """The main scores, the warnings, and where the files are."""
        return output_files.summary(self._folder)

    def __repr__(self) -> str:
        return f"Run.open({str(self.workdir)!r})"

    def _repr_html_(self) -> str | None:
        if not self._folder.report_file.exists():
            return None
        # A frame keeps the page's styles and script apart from the notebook's.
        page = html.escape(self._folder.report_file.read_text(encoding="utf-8"))
        return f'<iframe title="Report" sandbox="allow-scripts" width="100%" height="800" srcdoc="{page}"></iframe>'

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

    @functools.cached_property
    def _redrawer(self) -> redrawings.Redrawer:
        return redrawings.Redrawer(self.model, lambda: self._survey)

    @functools.cached_property
    def _site_redrawer(self) -> site_redrawings.SiteRedrawer:
        return site_redrawings.SiteRedrawer(self._redrawer)

    @functools.cached_property
    def _memory(self) -> Memory:
        if memory := self._folder.read_memory():
            return memory
        if not (memory := old_data.recovered(self._folder, self._request)):
            raise InputError(
                f"{self._request.config.dataset} does not hold the data that {self.workdir} was trained on."
            )
        if "unverified" in memory.facts:
            warnings.warn(
                f"Some images or labels differ from those that {self.workdir} was trained on, and a run of its format "
                "does not say which. Its test split is kept.",
                stacklevel=2,
            )
        # A folder that is read-only or in use stays as it is.
        with contextlib.suppress(OSError, InputError), self._folder.locked():
            old_folder.upgrade(self._folder, memory, lambda: self.model)
        return memory

    @functools.cached_property
    def _survey(self) -> Survey:
        if self._experiment is None:
            source = self._request.config.dataset
            if self._request.in_memory is None and Path(source).is_absolute() and not Path(source).exists():
                raise InputError(
                    f"This needs the images that the run was trained on, and they are no longer in {source}. Say where "
                    "they are with --dataset=FOLDER, or Run.open(workdir, dataset=FOLDER)."
                )
            dataset = lineage.remembered(self._memory, self._folder, self._request)
            config = planning.moved(self._folder.read_config(), self._request)
            self._experiment = planning.stored_experiment(
                config, dataset, self._folder, self._memory, self.model.backbone
            )
        return Survey(self._experiment, self.model)
