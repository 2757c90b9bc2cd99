"""Makes counterfactuals of photos from a run's own, and their saliency maps. `Run` documents both."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image, ImageStat

from ivvae_tf.analysis import retrieval, saliency
from ivvae_tf.analysis.counterfactuals import exemplars, large_photos
from ivvae_tf.analysis.counterfactuals.search import CounterfactualSearch, Edit
from ivvae_tf.analysis.photo_inputs import Photo, PhotoLoader
from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.core.errors import InputError, check_choice
from ivvae_tf.core.latents import Latents
from ivvae_tf.core.predictions import DECIMALS, Predictions
from ivvae_tf.data.images import pixel_ranges
from ivvae_tf.data.images.pixel_ranges import as_image
from ivvae_tf.data.labels import UNLABELLED, as_labels
from ivvae_tf.data.table import ImageTable, table_paths
from ivvae_tf.figures.photos import Tile, saliency_overlay
from ivvae_tf.figures.pictures import ClassChoice, class_choices
from ivvae_tf.vae import IVVAE
from ivvae_tf.vae.predicting import predict
from ivvae_tf.vae.reading import Reader

_MAX_SALIENCY_SIDE = 1024
_ENOUGH_EXEMPLARS = 8


class Redrawing(NamedTuple):
    """A photo as the class of one `choice`. `reached` says whether the model now takes it for that class."""

    choice: ClassChoice
    image: Image.Image
    mask: Image.Image
    confidence: float
    reached: bool
    sources: list[str]

    @property
    def changed(self) -> float:
        return round(ImageStat.Stat(self.mask).mean[0] / 255, DECIMALS)

    def tile(self, note: str = "") -> Tile:
        return Tile(np.asarray(self.image), note if self.reached else f"{note} not reached".strip())

    def row(self, latents: Latents, path: str) -> dict[str, Any]:
        fields = ("image", "mask", "changed", "confidence", "reached", "sources")
        return {"path": path} | class_columns(latents, self.choice) | {name: getattr(self, name) for name in fields}


@dataclasses.dataclass(frozen=True)
class Redrawer:
    """`load_table` gives the run's images with their predictions, which only a model with a backbone needs."""

    model: IVVAE
    load_table: Callable[[], ImageTable]
    _searches: dict[int, CounterfactualSearch] = dataclasses.field(default_factory=dict)
    _explainers: dict[int, saliency.Explainer] = dataclasses.field(default_factory=dict)

    def redrawn(self, photo: Photo, choices: Sequence[ClassChoice], others_only: bool = False) -> Iterator[Redrawing]:
        """The photo as each of the choices. As the class that it is predicted to have, it stays as it is."""
        predicted = self.predict(photo.pixels)
        is_grey = all(np.array_equal(channel, photo.pixels[..., 0]) for channel in np.moveaxis(photo.pixels, 2, 0))
        for choice in choices:
            if others_only and predicted.classes[0, choice.head] == choice.class_id:
                continue
            image, edit = self.change_class(photo.pixels, predicted, choice)
            if is_grey:
                image = image.convert("L")
            yield self.finish(photo, choice, image, edit)

    def change_class(self, pixels: np.ndarray, predicted: Predictions, choice: ClassChoice) -> tuple[Image.Image, Edit]:
        """A new RGB image of the uint8 `pixels` [H, W, C] as that class, and what was done to it."""
        image = as_image(pixels)
        if image.mode != "RGB":
            image = image.convert("RGB")
        if predicted.classes[0, choice.head] == choice.class_id:
            return image, Edit.nothing(image)
        if self.model.extractor:
            return image, self._composite(image, predicted, choice)
        return self._decode(image, choice), Edit.everything(image)

    def finish(self, photo: Photo, choice: ClassChoice, image: Image.Image, edit: Edit) -> Redrawing:
        """Gives the edited `image` the photo's alpha channel and profile, and has the model judge the result."""
        image = photo.alpha_and_profile.restore(image, edit.mask)
        probs = self.predict(self.flatten(image)).probs[choice.head][0]
        confidence = round(float(probs[choice.class_id]), DECIMALS)
        sources = table_paths(self.load_table().names[list(edit.rows)]) if edit.rows else []
        return Redrawing(choice, image, edit.mask, confidence, bool(probs.argmax() == choice.class_id), sources)

    def flatten(self, image: Image.Image) -> np.ndarray:
        """Uint8 [h, w, C] of a working copy, with the model's background behind any transparency."""
        small = large_photos.working_copy(image)
        if small.has_transparency_data:
            background = pixel_ranges.restored(self.model.pixel_range).background
            small = pixel_ranges.as_8_bit(small, pixel_ranges.USUAL._replace(background=background))
        return np.atleast_3d(np.asarray(small))

    def evidence(self, pixels: np.ndarray, head: int, class_id: int = UNLABELLED) -> np.ndarray:
        """Float32 [h, w], at the size at which the classifier sees the photo. By default for the predicted class."""
        pixels = large_photos.working_pixels(pixels)
        if class_id == UNLABELLED:
            class_id = self.predict(pixels).classes[0, head]
        if head not in self._explainers:
            self._explainers[head] = saliency.explainer_for(self.model, head)
        return self._explainers[head].saliency_map(pixels, int(class_id))

    def explain(self, pixels: np.ndarray, head: int, class_id: int) -> np.ndarray:
        """The saliency map as a picture, uint8 [H, W, 3]."""
        return saliency_overlay(pixels, self.evidence(pixels, head, class_id))

    def predict(self, pixels: np.ndarray) -> Predictions:
        images = Reader(self.model).read(large_photos.working_pixels(pixels)[None])
        return predict(self.model, images, with_novelty=False)

    def exemplar_rows(self, image: Image.Image, predicted: Predictions, rows: np.ndarray) -> list[int]:
        """The few among the run's `rows` that are most like the image."""
        table = self.load_table()
        small = large_photos.working_copy(image)
        styles = table.predicted.style_mean[rows]
        positions = exemplars.shortlist(small, predicted.style_mean[0], styles, lambda some: table.images[rows[some]])
        return rows[positions].tolist()

    def search(
        self, logits: Callable[[ImageBatch], tf.Tensor], votes: saliency.PatchVotes | None = None
    ) -> CounterfactualSearch:
        assert self.model.extractor is not None
        return CounterfactualSearch(self.model.extractor, logits, self.load_table().photo, votes)

    def _composite(self, image: Image.Image, predicted: Predictions, choice: ClassChoice) -> Edit:
        """Edits the image in place."""
        table = self.load_table()
        # With several heads, an exemplar should change no other.
        rows = retrieval.sure_rows(table, np.where(choice.ids >= 0, choice.ids, predicted.classes[0]))
        if not len(rows):
            rows = retrieval.sure_rows(table, choice.ids)
        if not len(rows):
            return Edit.nothing(image)
        usual_odds = np.median(saliency.log_odds(table.predicted.logits[choice.head][rows], choice.class_id))
        at_own_site = rows[table.predicted.sites[rows] == predicted.sites[0]]
        if len(at_own_site) >= _ENOUGH_EXEMPLARS:
            rows = at_own_site
        if choice.head not in self._searches:
            votes = saliency.PatchVotes.from_model(self.model, choice.head)
            self._searches[choice.head] = self.search(functools.partial(self._logits, choice.head), votes)
        shortlist = self.exemplar_rows(image, predicted, rows)
        return self._searches[choice.head].edit(image, choice.class_id, shortlist, float(usual_odds))

    def _decode(self, image: Image.Image, choice: ClassChoice) -> Image.Image:
        """Without a backbone there are no patches to align, and the decoder draws such images well."""
        drawn = self.model.reconstruct(self.flatten(image)[None], choice.ids[None])[0]
        small = as_image(np.round(255 * drawn).astype(np.uint8)).convert("RGB")
        return small.resize(image.size, Image.Resampling.BICUBIC)

    def _logits(self, head: int, images: ImageBatch) -> tf.Tensor:
        return tf.split(self.model.class_logits(images), self.model.latents.class_sizes, -1)[head]


def class_columns(latents: Latents, choice: ClassChoice) -> dict[str, str]:
    """The `class` of a row of `Run.redraw`, after its `head` where there are several."""
    head = latents.heads[choice.head]
    columns = {"head": head.name} if len(latents.heads) > 1 else {}
    return columns | {"class": head.class_names[choice.class_id]}


def asked_classes(model: IVVAE, classes: Any, head: str | None) -> list[ClassChoice]:
    """The classes that `Run.redraw` is asked for. By default they are all those of the `head`, or of every head."""
    if classes is None:
        heads = model.latents.heads if head is None else [model.latents.heads[_head_index(model, head)]]
        return class_choices(model, {own.name: np.arange(own.size) for own in heads})
    if not isinstance(classes, Mapping):
        classes = {model.latents.heads[_head_index(model, head)].name: classes}
    choices = class_choices(model, classes)
    if not choices or any((choice.ids < 0).all() for choice in choices):
        raise InputError(f"classes must name the classes to redraw as; received {classes!r}.")
    return choices


def evidence(redrawer: Redrawer, loaders: Sequence[PhotoLoader], classes: Any, head: str | None) -> np.ndarray:
    """The maps of `Run.evidence`."""
    model = redrawer.model
    if isinstance(classes, Mapping) and len(classes) == 1 and head is None:
        ((head, classes),) = classes.items()
    head_index = _head_index(model, head)
    class_ids = as_labels(classes, [model.latents.heads[head_index]], len(loaders))[:, 0]
    # Knowing the size first, each map can go straight into the result.
    height, width = _common_shape(loaders) or saliency.map_shape(model)
    maps = np.empty((len(loaders), height, width), np.float32)
    for row, load in enumerate(loaders):
        saliency_map = Image.fromarray(redrawer.evidence(load().pixels, head_index, class_ids[row]))
        maps[row] = np.asarray(saliency_map.resize((width, height), Image.Resampling.BICUBIC))
    return maps


def _common_shape(loaders: Sequence[PhotoLoader]) -> tuple[int, ...] | None:
    """The height and width that all the photos share, unless they differ or are too large for a map."""
    shape = loaders[0]().pixels.shape[:2]
    if max(shape) > _MAX_SALIENCY_SIDE or any(load().pixels.shape[:2] != shape for load in loaders[1:]):
        return None
    return shape


def _head_index(model: IVVAE, head: str | None) -> int:
    names = [own.name for own in model.latents.heads]
    if head is None and names[1:]:
        raise InputError(f"This model has several heads. Say which with head=: {', '.join(names)}.")
    check_choice("head", head or names[0], names)
    return names.index(head or names[0])
