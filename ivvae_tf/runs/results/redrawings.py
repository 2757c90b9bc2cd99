"""Redraws photos from a run's own, and finds the evidence in them. `Run` documents both."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image

from ivvae_tf.batches.observed import Observed
from ivvae_tf.core.errors import InputError, check_choice
from ivvae_tf.core.latents import Latents
from ivvae_tf.data.images.pixel_ranges import as_image
from ivvae_tf.data.labels import UNLABELLED, as_labels
from ivvae_tf.figures.photos import Tile, with_evidence
from ivvae_tf.figures.pictures import ClassChoice, class_choices
from ivvae_tf.labelling.image_set import spelled
from ivvae_tf.model import IVVAE
from ivvae_tf.model.answers import DECIMALS, Answers
from ivvae_tf.model.reading import Reader
from ivvae_tf.redrawing import donors
from ivvae_tf.redrawing.evidence import Evidence, log_odds
from ivvae_tf.redrawing.search import Redrawn, Search
from ivvae_tf.runs.results.survey import Survey

_LARGEST_EVIDENCE, _ENOUGH_DONORS = 1024, 8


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
        return round(float(np.asarray(self.mask).mean()) / 255, DECIMALS)

    def tile(self, note: str = "") -> Tile:
        return Tile(np.asarray(self.image), note if self.reached else f"{note} not reached".strip())

    def row(self, latents: Latents, path: Any) -> dict[str, Any]:
        head = latents.heads[self.choice.head]
        named = {"head": head.name} if latents.heads[1:] else {}
        asked = {"path": str(path), **named, "class": head.class_names[self.choice.class_id]}
        fields = ("image", "mask", "changed", "confidence", "reached", "sources")
        return asked | {name: getattr(self, name) for name in fields}


@dataclasses.dataclass(frozen=True)
class Redrawer:
    """`survey` loads the run's images, which only a model with a backbone needs."""

    model: IVVAE
    survey: Callable[[], Survey]
    _searches: dict[int, Search] = dataclasses.field(default_factory=dict)
    _evidence: dict[int, Evidence] = dataclasses.field(default_factory=dict)

    def redrawn(
        self, photo: np.ndarray, choices: Sequence[ClassChoice], others_only: bool = False
    ) -> Iterator[Redrawing]:
        """A uint8 photo [H, W, C] as each of the choices. As the class that it has, it stays as it is."""
        own, original = self.answers(photo), as_image(photo).convert("RGB")
        is_grey = not np.ptp(photo, axis=2).any()
        for choice in choices:
            is_own = own.classes[0, choice.head] == choice.class_id
            if is_own and others_only:
                continue
            draw = _unchanged if is_own else self._grafted if self.model.backbone else self._decoded
            image, mask, rows = draw(original, own, choice)
            image = image.convert("L") if is_grey else image
            probs = self.answers(np.atleast_3d(np.asarray(image))).probs[choice.head][0]
            sources = spelled(self.survey().images.paths[rows]) if rows else []
            confidence = round(float(probs[choice.class_id]), DECIMALS)
            yield Redrawing(choice, image, mask, confidence, bool(probs.argmax() == choice.class_id), sources)

    def evidence(self, photo: np.ndarray, head: int, class_id: int = UNLABELLED) -> np.ndarray:
        """Float32 [h, w], at the size at which the classifier sees the photo. By default for the predicted class."""
        class_id = self.answers(photo).classes[0, head] if class_id == UNLABELLED else class_id
        return self._evidence.setdefault(head, Evidence(self.model, head)).of(photo, int(class_id))

    def explain(self, photo: np.ndarray, head: int, class_id: int) -> np.ndarray:
        """The evidence as a picture, uint8 [H, W, 3]."""
        return with_evidence(photo, self.evidence(photo, head, class_id))

    def answers(self, photo: np.ndarray) -> Answers:
        return Answers.of(self.model, Reader(self.model).read(photo[None]), with_novelty=False)

    def _grafted(self, photo: Image.Image, own: Answers, choice: ClassChoice) -> Redrawn:
        survey, head = self.survey(), choice.head
        # With several heads, a donor should change no other.
        rows = survey.sure_rows(np.where(choice.ids >= 0, choice.ids, own.classes[0]))
        if not len(rows := rows if len(rows) else survey.sure_rows(choice.ids)):
            return _unchanged(photo, own, choice)
        at_own_site = rows[survey.images.sites[rows] == own.sites[0]]
        usual = np.median(log_odds(survey.answers.logits[head][rows], choice.class_id))
        search = self._searches.setdefault(head, self.search(functools.partial(self._logits, head)))
        nearest = self.donors(photo, own, at_own_site if len(at_own_site) >= _ENOUGH_DONORS else rows)
        return search(photo, choice.class_id, nearest, float(usual))

    def donors(self, photo: Image.Image, own: Answers, rows: np.ndarray) -> list[int]:
        """The few among the run's `rows` that are most like the photo."""
        survey = self.survey()
        styles = survey.answers.style_mean[rows]
        return rows[donors.nearest(photo, own.style_mean[0], styles, lambda some: survey.pixels(rows[some]))].tolist()

    def search(self, logits: Callable[[tf.Tensor], tf.Tensor]) -> Search:
        return Search(self.model.backbone, logits, self.survey().images.photo)

    def _decoded(self, photo: Image.Image, own: Answers, choice: ClassChoice) -> Redrawn:
        """Without a backbone there are no patches to align, and the decoder draws such images well."""
        drawn = self.model.reconstruct(np.asarray(photo)[None], choice.ids[None])[0]
        image = as_image(np.round(255 * drawn).astype(np.uint8)).convert("RGB")
        return Redrawn(image.resize(photo.size, Image.Resampling.BICUBIC), Image.new("L", photo.size, 255), [])

    def _logits(self, head: int, features: tf.Tensor) -> tf.Tensor:
        (read,) = self.model.observer.features(self.model, Observed(None, features))
        return tf.split(self.model.encoder.class_logits(read), self.model.latents.class_sizes, -1)[head]


def _unchanged(photo: Image.Image, own: Answers, choice: ClassChoice) -> Redrawn:
    return Redrawn(photo.copy(), Image.new("L", photo.size), [])


def asked(model: IVVAE, classes: Any, head: str | None) -> list[ClassChoice]:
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


def evidence(
    redrawer: Redrawer, photos: Iterable[np.ndarray], count: int, classes: Any, head: str | None
) -> np.ndarray:
    """The maps of `Run.evidence`, for `count` photos."""
    model = redrawer.model
    if isinstance(classes, Mapping) and len(classes) == 1 and head is None:
        ((head, classes),) = classes.items()
    index, maps, sizes = _head_index(model, head), [], set()
    for photo, (class_id,) in zip(photos, as_labels(classes, [model.latents.heads[index]], count), strict=True):
        maps.append(Image.fromarray(redrawer.evidence(photo, index, class_id)))
        sizes.add(photo.shape[1::-1])
    size = sizes.pop() if len(sizes) == 1 and np.max(list(sizes)) <= _LARGEST_EVIDENCE else maps[0].size
    return np.array([own.resize(size, Image.Resampling.BICUBIC) for own in maps])


def _head_index(model: IVVAE, head: str | None) -> int:
    names = [own.name for own in model.latents.heads]
    if head is None and names[1:]:
        raise InputError(f"This model has several heads. Say which with head=: {', '.join(names)}.")
    check_choice("head", head or names[0], names)
    return names.index(head or names[0])
