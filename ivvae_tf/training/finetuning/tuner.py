"""Trains one classifier as the class posterior of an IV-VAE, in that model's own step."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.batches.streams import Batch, Labelled
from ivvae_tf.config.schema import Config
from ivvae_tf.core.progress import progress_bar
from ivvae_tf.data.table import ImageTable
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.probe.probe import Probe
from ivvae_tf.training.finetuning.recipes import Recipe
from ivvae_tf.vae import IVVAE, step
from ivvae_tf.vae.arguments import arguments_from_config
from ivvae_tf.vae.warm_start import warm_start

_CLASSIFICATION_WEIGHT = 30.0
_AUTOENCODER_STEP_SIZE = 1e-3
_WARM_UP_SHARE = 0.1
# A class's labels are drawn in proportion to their number to this power, so that rare defects are seen.
_CLASS_SIZE_POWER = 0.25
_FORWARD_BATCH = 16


class TuningVAE(IVVAE):
    """Its extractor has the `recipe`'s classifier alone, at a share of 1. The linear probe gives the pseudo-labels."""

    recipe: Recipe

    def keep_frozen(self) -> None:
        self.encoder.probe.trainable = False
        classifier = self.recipe.classifier
        classifier.trainable = True
        tuned = set(map(id, classifier.tuned_weights))
        for weight in classifier.weights:
            weight.trainable = id(weight) in tuned

    def augment_backbone_inputs(self, images: ImageBatch, seed: tf.Tensor) -> ImageBatch:
        augmented = self.recipe.augment(images.backbone_inputs, seed)
        return dataclasses.replace(images, backbone_inputs=augmented)

    def run_backbone(self, images: ImageBatch) -> ImageBatch:
        logits = self.recipe.classifier.training_logits(images.backbone_inputs)
        return dataclasses.replace(images, tuned_logits=logits, backbone_inputs=None)

    def propagated(self, images: ImageBatch) -> list[tf.Tensor] | None:
        return self.probe_logits(images)


class ScaledAdam(keras.optimizers.Adam):
    """Adam whose learning rate is multiplied by one of `step_sizes` for each variable, in the order of `build`."""

    def __init__(self, step_sizes: Sequence[np.ndarray | float]) -> None:
        super().__init__(1.0, epsilon=1e-8)
        self._step_sizes = tuple(np.float32(size) for size in step_sizes)

    def update_step(self, gradient: tf.Tensor, variable: keras.Variable, learning_rate: tf.Tensor) -> None:
        super().update_step(gradient, variable, learning_rate * self._step_sizes[self._get_variable_index(variable)])


class Tuner:
    """Trains a recipe's classifier from its start, as often as it is asked.

    Args:
        recipe: with the classifier.
        config: the run's.
        train: the training split, with features.
        extractor: the frozen one.
        probe: of that split.
        rows: of the M images that it may learn from.
        prepared: what `recipe.prepare` gave for those.
    """

    def __init__(
        self,
        recipe: Recipe,
        config: Config,
        train: ImageTable,
        extractor: FeatureExtractor,
        probe: Probe,
        rows: np.ndarray,
        prepared: np.ndarray,
    ) -> None:
        self._recipe = recipe
        self._seed = config.seed
        self._images = dataclasses.replace(ImageBatch.from_table(train)[rows], backbone_inputs=prepared)
        self._rows = rows
        self.model = _build_model(recipe, config, train, extractor)
        warm_start(self.model, probe, ImageBatch.from_table(train))
        self._variables = [*self.model.trainable_weights, *self.model.optimizer.variables]
        self._variables += recipe.classifier.non_trainable_weights
        self._initial_values = [variable.numpy() for variable in self._variables]
        jit_compile = config.training.jit_compile and bool(tf.config.get_visible_devices("GPU"))
        jit_compile = jit_compile and all(layer.supports_jit for layer in self.model._flatten_layers())
        self._train_step = tf.function(self.model.train_step, jit_compile=jit_compile, autograph=False)

    def train(self, probe: Probe, is_visible: np.ndarray, steps: int) -> None:
        """Learns from the images that are marked [M], with the labels and the pseudo-labels of the `probe`."""
        for variable, value in zip(self._variables, self._initial_values, strict=True):
            variable.assign(value)
        self.model.weighting.steps.assign(0)
        self.model.encoder.set_classifiers(probe.classifiers)
        labels = np.where(is_visible[:, None], probe.labels[self._rows], -1).astype(np.int32)
        self._recipe.start(self._images.backbone_inputs, labels, probe.class_sizes)

        label_weights = _sampling_weights(labels)
        description = f"Fine-tuning ({self._recipe.classifier.depth})"
        for taken in progress_bar(range(steps), desc=description, unit="step", delay=1):
            self.model.optimizer.learning_rate = _schedule(taken, steps)
            self._train_step(self._batch(taken, labels, label_weights, is_visible))
        self.model.tracker.check_finite()

    def logits(self, positions: np.ndarray) -> np.ndarray:
        """[K, C], for some of the M images."""
        inputs = self._images.backbone_inputs
        logits = [np.zeros((0, self._recipe.classifier.share.shape[0]), np.float32)]
        for start in range(0, len(positions), _FORWARD_BATCH):
            batch = np.float32(inputs[positions[start : start + _FORWARD_BATCH]])
            logits.append(self._recipe.classifier.logits(batch, portable=False))
        return np.concatenate(logits)

    def _batch(self, taken: int, labels: np.ndarray, label_weights: np.ndarray, is_visible: np.ndarray) -> Batch:
        generator = np.random.default_rng([self._seed, taken])
        labelled = generator.choice(len(labels), self._recipe.labelled_size, p=label_weights)
        others = generator.choice(np.flatnonzero(is_visible), self._recipe.unlabelled_size)
        labelled_stream = Labelled(self._take(labelled), labels[labelled], np.int64(np.count_nonzero(label_weights)))
        batch = Batch(self._take(others), np.int64(is_visible.sum()), labelled_stream)
        return tf.nest.map_structure(lambda array: None if array is None else tf.constant(array), batch)

    def _take(self, positions: np.ndarray) -> ImageBatch:
        # TensorFlow logs an error when a processor without AVX-512 meets float16.
        images = self._images[positions]
        return dataclasses.replace(images, backbone_inputs=np.float32(images.backbone_inputs))


def _build_model(recipe: Recipe, config: Config, train: ImageTable, extractor: FeatureExtractor) -> TuningVAE:
    recipe.classifier.share.assign(np.ones(recipe.classifier.share.shape))
    unlabelled_weight = recipe.pseudo_label_factor * config.training.finetune_unlabelled_weight
    changes: dict[str, Any] = {
        "backbone": extractor.replace(tuned=(recipe.classifier,)),
        "seed": config.seed,
        "precision": "float32",
        # The linear decoder costs next to nothing. The run's own is trained afterwards, on the classes that result.
        "decoder": "components",
        "likelihood": "linear_gaussian",
        "pixel_stddev": 0.5,
        "decoded_class": "likeliest",
        "placement": False,
        "loss_terms": (),
        "factor_weight": 0.0,
        "labelled_elbo_weight": 0.0,
        "classification_weight": _CLASSIFICATION_WEIGHT,
        "propagated_label_weight": _CLASSIFICATION_WEIGHT * unlabelled_weight,
    }
    model = TuningVAE(**(arguments_from_config(config, train) | changes))
    model.recipe = recipe
    model.keep_frozen()
    by_weight = dict(zip(map(id, recipe.classifier.tuned_weights), recipe.step_sizes(), strict=True))
    step_sizes = [by_weight.get(id(weight), _AUTOENCODER_STEP_SIZE) for weight in model.trainable_weights]
    model.compile(ScaledAdam(step_sizes))
    step.build_optimizer(model)
    return model


def _sampling_weights(labels: np.ndarray) -> np.ndarray:
    """How likely each image is to be drawn for the labelled stream, [M], from its labels [M, heads]."""
    weights = np.zeros(len(labels))
    for class_ids in labels.T:
        known = class_ids[class_ids >= 0]
        head_weights = np.bincount(known)[known] ** (_CLASS_SIZE_POWER - 1)
        weights[class_ids >= 0] += head_weights / head_weights.sum()
    return weights / weights.sum()


def _schedule(taken: int, steps: int) -> float:
    """The share of the peak learning rate: a linear warm-up, and a cosine to zero."""
    return min((taken + 1) / (_WARM_UP_SHARE * steps), (1 + math.cos(math.pi * taken / steps)) / 2)
