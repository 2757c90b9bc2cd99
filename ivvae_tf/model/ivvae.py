"""The IV-VAE as a Keras model."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from ivvae_tf import optimizers, presets, serving
from ivvae_tf.batches.resizing import preprocess
from ivvae_tf.batches.streams import DEFAULT_SIZE, Batches
from ivvae_tf.core import replicas
from ivvae_tf.losses.tracking import CheckLogs
from ivvae_tf.model import inference, step, stored
from ivvae_tf.model.autoencoder import Autoencoder
from ivvae_tf.model.fit_input import FitInput, Sealed, refuse_weights, validation_pair
from ivvae_tf.model.inference import Code
from ivvae_tf.model.reading import Reader, is_batched
from ivvae_tf.model.settings import ModelSettings


@keras.saving.register_keras_serializable("ivvae_tf")
class IVVAE(Autoencoder):
    """A semi-supervised VAE whose style code is independent of its class code.

    Images go in as uint8 0-255 or floats 0-1, [N, H, W] or [N, H, W, C]; as file names; or as batches from a
    `tf.data.Dataset`, a `PyDataset` or a generator. They are resized to `image_shape`, and come out as floats
    0-1. Calling the model, or `predict`, gives class probabilities.

    Without a backbone, the defaults are the paper's recipe for MNIST. `IVVAE.from_preset("auto", data=...)`
    gives the tuned recipe for any data.

    Example:
        model = IVVAE(image_shape=(28, 28, 1), classes=10, style=10)
        model.compile(optimizer="adam")
        model.fit(images, labels, epochs=10)  # A label of -1 means unlabelled.
        sevens = model.reconstruct(images[:8], classes=7)

    Args:
        image_shape: (H, W, C), or (H, W) for grey images.
        classes: a number of classes, their names, or a dict of either for several class heads.
        style: the number of style dimensions, or a dict of them for several style vectors.
        objective: a name in `objectives.OBJECTIVES`, an `objectives.Objective`, or any function from
            (`KLTerms`, step) to a penalty for each example.
        loss_terms: further `losses.LossTerm`s.
        class_prior: each class's share of the data, [C], or a dict of them by head. Even by default.
        backbone: a frozen pretrained network for photos: "dinov2_small", "hf://OWNER/NAME" or a folder.
            It brings defaults of its own for the other settings.
        encoder: a Keras model from images in 0-1 to features; a linear output layer is added to it.
        decoder: a Keras model from [z; y], of shape [B, J + C], to pixel logits [B, *image_shape].
        pixel_range: how image files become 8-bit pixels: the `pixel_range` of the data set.
        precision: of the convolutional networks: "float32", "bfloat16" or "auto". The loss is always float32.
        seed: of the initial weights, the order of the data and all noise.
        **settings: any key of the `model` table in `docs/settings.md`, such as `classification_weight`.
    """

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)

    @classmethod
    def from_preset(cls, name: str, recipe: str = presets.DEFAULT_RECIPE, *, data: Any = None, **changes: Any) -> Self:
        """The model of a preset, such as "mnist". `changes` are arguments of the constructor.

        The preset "auto" derives the shape, the classes, the backbone and the weights of the loss from `data`:
        a `data.Dataset`, or whatever `data.load` takes, such as a folder or (images, labels).
        """
        from ivvae_tf.model import from_preset  # It reads data sets, which few models need.

        return cls(**from_preset.arguments(name, recipe, data, changes))

    @property
    def class_names(self) -> Any:
        """The name of each class id; with named heads, a dict of such lists."""
        return self.latents.by_head([list(head.class_names) for head in self.latents.heads])

    # Training.

    def adapt(self, images: Any, labels: Any = None) -> None:
        """With a backbone, spreads the labels [N] over N images, and the first time also starts the networks on them.

        `fit` calls this. Call it yourself before `train_on_batch` or a loop of your own.
        """
        if self.backbone:
            from ivvae_tf.model import linear_start  # It needs scikit-learn, which is slow to import.

            linear_start.adapt(self, *FitInput(self).whole(images, labels))

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: str | int = "auto",
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        *,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Trains as `keras.Model.fit` does, with a labelled and an unlabelled stream in every step.

        Args:
            x: images, or batches of images or of (images, labels). Batches are read once beforehand, to check
                them and to gather the labelled images in memory. With a backbone, all are gathered.
            y: class ids or names [N], with -1 for unlabelled; a dict of them by head; or None.
            batch_size: of both streams together, 512 by default. `labelled_share` of it comes from the
                labelled images, which cycle, and the rest from all the images, which define the epoch.

        The other arguments are Keras's. Arrays are always shuffled, and sample weights are not supported.
        """
        refuse_weights(kwargs)
        batch_size, given = DEFAULT_SIZE if batch_size is None else batch_size, FitInput(self)
        if validation_split and validation_data is None:
            (x, y), validation_data = given.split_off(x, y, validation_split)
        if self.backbone:
            x, y = given.whole(x, y, steps_per_epoch)
            self.adapt(x, y)
        training = given.for_training(
            x, y, batch_size, steps_per_epoch, epochs, lambda: step.taken(self).numpy().item()
        )
        optimizers.warn_of_ended_schedule(
            getattr(self, "optimizer", None), training.steps * (epochs - kwargs.get("initial_epoch", 0))
        )
        if validation_data is not None:
            size = validation_batch_size or batch_size
            validation = given.for_validation(*validation_pair(validation_data), size, validation_steps)
            kwargs |= {"validation_data": self._for_keras(validation), "validation_steps": validation.steps}
        step.build_optimizer(self)
        return super().fit(
            self._for_keras(training),
            epochs=epochs,
            verbose=verbose,
            callbacks=[CheckLogs(), *tf.nest.flatten(callbacks or [])],
            steps_per_epoch=training.steps,
            **{**kwargs, "shuffle": False},
        )

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: str | int = "auto",
        *,
        steps: int | None = None,
        return_dict: bool = False,
        **kwargs: Any,
    ) -> Any:
        """The training loss and its terms on these data. The arguments are those of `fit`.

        A term that needs labels and has none is left out of the dict, and is NaN in the list.
        """
        refuse_weights(kwargs)
        if not isinstance(getattr(x, "element_spec", None), Sealed):
            validation = FitInput(self).for_validation(x, y, batch_size or DEFAULT_SIZE, steps)
            x, steps = self._for_keras(validation), validation.steps
        logs = self.tracker.measured(super().evaluate(x, verbose=verbose, steps=steps, return_dict=True, **kwargs))
        return logs if return_dict else [logs.get(name, np.nan) for name in self.metrics_names]

    @property
    def metrics_names(self) -> list[str]:
        """The names of the values that `evaluate` returns, in order."""
        # Not from `get_metrics_result`, which older releases of Keras sort, so that the loss would not come first.
        results = ((metric.name, metric.result()) for metric in self.metrics)
        names = (name for own, result in results for name in (result if isinstance(result, dict) else [own]))
        return [name for name in dict.fromkeys(names) if name != "gradient_norm"]

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        """One update, on a batch of `data.batches` or on plain images or (images, labels)."""
        return step.train(self, FitInput(self).as_batch(data))

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        return step.test(self, FitInput(self).as_batch(data))

    def _for_keras(self, batches: Batches) -> Any:
        step.build_compiled_metrics(self)
        # Endless, because Keras goes on with one iterator from epoch to epoch when it is told the steps.
        return replicas.distributed(batches.dataset.map(Sealed.of).repeat(), self.distribute_strategy)

    # Arrays in and out.

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        """Class probabilities [N, C] of N images, or of a dataset's first `steps` batches."""
        reader = Reader(self)
        if isinstance(x, tf.data.Dataset) and not self.backbone:
            x = x.map(lambda images, *_: images)
            for images, _ in reader.batches(x, steps):
                reader.checked(images)
        else:
            if is_batched(x):
                x, steps = reader.first_batches(x, steps), None
            if self.backbone:
                return self.encode(x).class_probs
            x = tf.data.Dataset.from_tensor_slices(reader.read(x)).batch(batch_size or 32)
        # Keras traces one function for all calls, and would forget the rank or the channels of images that differ.
        x = x.map(lambda images: preprocess(images, self.image_shape))
        return super().predict(x, verbose=verbose, steps=steps, callbacks=callbacks)

    def encode(self, images: Any) -> Code:
        """The class probabilities and the style of N images. A conditional style takes the likeliest class."""
        return inference.encode(self, Reader(self).read(images))

    def classify(self, images: Any) -> Any:
        """The likeliest class id of each image, [N]; with named heads, a dict of them."""
        return tf.nest.map_structure(lambda probs: probs.argmax(-1), self.encode(images).class_probs)

    def novelty(self, images: Any) -> np.ndarray:
        """How unlike the training images each of N images is, [N]. Compare it with that of held-out images."""
        return inference.novelty(self, Reader(self).read(images))

    def calibrate(self, images: Any, labels: Any) -> None:
        """Fits the confidence to N images and labels that training has not seen. No class changes.

        It sets `calibration`, a temperature for each head, which `encode`, `predict`, saved models and exports
        use. A head with fewer than 30 labels keeps a temperature of 1.
        """
        self._set_calibration(inference.temperatures(self, Reader(self).read(images), labels))

    def generate(self, classes: Any, style: Any = None, seed: int = 0) -> np.ndarray:
        """Draws images [N, *image_shape].

        Args:
            classes: class ids or names, one or [N]; class probabilities [N, C], to draw their mixture; or a dict
                of either by head. -1, or a head left out, is random.
            style: [J] or [N, J]; a dict by vector; or None for styles from the prior.
            seed: of whatever is left random.
        """
        return inference.generate(self, classes, style, seed)

    def reconstruct(self, images: Any, classes: Any = None, *, soft: bool = False) -> np.ndarray:
        """Redraws N images from their style, [N, *image_shape].

        Args:
            images: N images.
            classes: class ids or names to draw, one or [N]; a dict of them by head. None or -1 keeps the class.
            soft: keep a class as its probabilities instead of its likeliest value (the paper's Figure 7a).
        """
        return inference.reconstruct(self, Reader(self).read(images), classes, soft)

    def interpolate(self, first: Any, second: Any, steps: int = 9, along: str = "both") -> np.ndarray:
        """Draws the way from one image to another, [steps, *image_shape].

        Args:
            first: one image, [H, W] or [H, W, C], or a file name.
            second: the same.
            steps: how many drawings, with both ends.
            along: "style" keeps the first image's class, "class" keeps its style, and "both" keeps neither.
        """
        return inference.interpolate(self, Reader(self).each([first, second]), steps, along)

    # Files.

    def export(self, filepath: str | Path, format: str = "tf_saved_model", **kwargs: Any) -> None:
        """Writes a float32 SavedModel with the serving signatures, or with "litert" the classifier's `.tflite` file.

        Any other format, and LiteRT with arguments for its converter, are left to Keras, which exports the classifier.
        """
        if format not in serving.FORMATS or (format == "litert" and kwargs.keys() - {"verbose"}):
            self(tf.zeros((1, *self.image_shape)))  # Keras exports only a model that has been called.
            return super().export(filepath, format, **kwargs)
        model = self
        if self.precision != "float32":
            model = self.from_config({**self.get_config(), "precision": "float32"})
            model.set_weights(self.get_weights())
        return serving.FORMATS[format](model, filepath)

    def get_config(self) -> dict[str, Any]:
        return stored.config_of(self)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        model = cls(**stored.arguments_of(config))
        model.calibration = tuple(config["calibration"])
        return model

    def save_own_variables(self, store: Any) -> None:
        store["calibration"] = np.array(self.calibration)

    def load_own_variables(self, store: Any) -> None:
        # Format 1 has it in the config alone.
        if "calibration" in store.keys():  # noqa: SIM118
            self._set_calibration(np.array(store["calibration"]).tolist())

    def _set_calibration(self, temperatures: Sequence[float]) -> None:
        self.calibration, self.predict_function = tuple(temperatures), None


def _signature() -> inspect.Signature:
    """The constructor's, with each setting spelt out for `help` and for editors."""
    *named, rest = inspect.signature(Autoencoder.__init__).parameters.values()
    settings = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default)
        for name, field in ModelSettings.model_fields.items()
    ]
    return inspect.Signature([*named, *settings, rest.replace(name="kwargs")])


IVVAE.__init__.__signature__ = _signature()  # type: ignore[attr-defined]
