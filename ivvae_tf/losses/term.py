"""The interface of the terms that are added to the unlabelled stream's loss."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.batches.streams import Batch
from ivvae_tf.core import replicas
from ivvae_tf.core.latents import Latents
from ivvae_tf.core.lazy import keras, tf
from ivvae_tf.core.posterior import Posterior, Sample
from ivvae_tf.core.replicas import Share
from ivvae_tf.core.settings import Table


class Networks(Protocol):
    """What the loss and its terms may ask of the model."""

    rivals: Mapping[str, keras.Layer]

    def weights_at(self, taken: tf.Tensor) -> dict[str, tf.Tensor]: ...

    def posterior(self, images: ImageBatch, training: bool = False) -> Posterior: ...

    def propagated(self, images: ImageBatch) -> list[tf.Tensor] | None: ...

    def site_code(self, images: ImageBatch) -> list[tf.Tensor]: ...

    def explain(
        self, images: ImageBatch, style: tf.Tensor, classes: Sequence[tf.Tensor], training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]: ...


class Stream(NamedTuple):
    """What a step knows of its B images. On several devices these are one device's share of the batch.

    Attributes:
        latents: the names, sizes and priors of the class heads and style vectors.
        images: floats in 0-1, [B, H, W, C].
        drawn: the decoder's mean for one sample of each image's code, the same shape.
        posterior: q(y, z | x) of the images.
        whole: the posterior of the whole batch, over all devices.
        share: where the B images lie in `whole`: `share.rows` [B], and `share.of(tensor)` takes them.
        distorted: the posterior of augmented copies, for a term that sets `needs_distorted`.
        propagated: with a backbone, each head's logits [B, C] as the labels spread over the features give them.
        step: the number of steps taken, a float32 scalar.
        sample: the draw from `whole` that the KL terms and the decoder are given.
        anchors: the posterior of A images whose style has targets, and those targets [A, J], with -1 for none.
        seed: a stateless seed for this step, the same on every device.
        training: False in validation.
        batch: all that the step was given. `batch.images` has the `pixels` and, with a backbone, the `features`.
        networks: the model.
        views: by name, the posterior of the images that the terms' `views` asked for.
        rival: the term's own network, if it has one.
    """

    latents: Latents
    images: tf.Tensor
    drawn: tf.Tensor
    posterior: Posterior
    whole: Posterior
    share: Share
    step: tf.Tensor
    sample: Sample
    seed: tf.Tensor
    training: bool
    batch: Batch
    networks: Networks
    views: Mapping[str, Posterior]
    rival: Any = None

    @property
    def distorted(self) -> Posterior | None:
        return self.views.get("distorted")

    @property
    def propagated(self) -> Sequence[tf.Tensor] | None:
        return self.networks.propagated(self.batch.images)

    @property
    def anchors(self) -> tuple[Posterior, tf.Tensor] | None:
        anchors = self.batch.anchors
        if anchors is None:
            return None
        posterior = self.views.get("anchors") or self.networks.posterior(anchors.images, self.training)
        return replicas.gather((posterior, anchors.targets))

    def for_each(self, value: tf.Tensor | float) -> tf.Tensor:
        """A value of the whole batch as that of each image, [B]."""
        return value + tf.zeros_like(self.share.rows, tf.float32)


class LossTerm(Table):
    """A term of the loss. Subclass it, with its settings as annotated fields. A `Weight` also takes a schedule.

    Example:
        class Entropy(LossTerm):
            weight: Weight = 1.0

            def weights(self):
                return {"entropy": self.weight}

            def __call__(self, stream):
                logits = stream.posterior.class_logits[0]
                return {"entropy": -tf.reduce_sum(tf.nn.softmax(logits) * tf.nn.log_softmax(logits), -1)}
    """

    # Such a term is skipped unless the model has an augmentation and the data have labels.
    needs_distorted: ClassVar[bool] = False

    def weights(self) -> dict[str, float]:
        """The weight of each value in the loss. At 0 it is only logged. With no values, the term is switched off."""
        raise NotImplementedError

    def views(self, batch: Batch) -> dict[str, ImageBatch]:
        """Further images by name, which the encoder takes in one pass with the rest. `stream.views` has the result."""
        return {}

    def rival(self, latents: Latents, seed: int) -> keras.Layer | None:
        """A Keras layer that the term trains by itself, with the layer's `optimizer`; or None. The model stores it."""
        return None

    def __call__(self, stream: Stream) -> dict[str, tf.Tensor]:
        """The values that `weights` names, each [B]."""
        raise NotImplementedError


def cross_entropy(targets: Sequence[tf.Tensor], posterior: Posterior) -> tf.Tensor:
    """Summed over heads, [B], from each head's targets [B, C]. A target of zeros costs nothing."""
    log_likelihoods = []
    for target, logits in zip(targets, posterior.class_logits, strict=True):
        log_likelihoods.append(tf.reduce_sum(target * tf.nn.log_softmax(logits), -1))
    return -tf.add_n(log_likelihoods)
