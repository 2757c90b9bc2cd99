"""The IV-VAE as a Keras model."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from ivvae_tf import optimizers, presets, serving
from ivvae_tf.core import schedules
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.predictions import Code
from ivvae_tf.data.labels import as_groups, as_labels
from ivvae_tf.networks.keras_version import refuse_keras_2
from ivvae_tf.networks.precision import in_float32
from ivvae_tf.vae import compiled_metrics, inference, step, stored
from ivvae_tf.vae import epochs as loops
from ivvae_tf.vae.autoencoder import Autoencoder
from ivvae_tf.vae.fit_input import FitInput, validation_pair
from ivvae_tf.vae.pipelines import Examples, refuse_sample_weight
from ivvae_tf.vae.predicting import predict
from ivvae_tf.vae.reading import Reader, is_batched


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
        class_prior: each class's share of the data, [C], or a dict of them by head. If it is given, `fit` also shifts
            the classifier's odds to it. By default the shares are even, and nothing is shifted.
        backbone: a pretrained network for photos: "dinov2_small", "hf://OWNER/NAME", a folder or a
            Keras model. It brings defaults of its own for the other settings. It is frozen, and
            `model.backbone.trainable = True` has `fit` fine-tune it.
        sites: with a backbone, the names of the places where the photos were taken. `adapt` learns their effects.
        encoder: a Keras model from images to features; a linear output layer is added to it. It gets pixels in 0-1,
            unless its own scaling, its being one of `keras.applications` or `encoder_range` calls for others.
        decoder: a Keras model from [z; y], of shape [B, J + C], to pixel logits [B, *image_shape].
        pixel_range: how image files become 8-bit pixels: the `pixel_range` of the data set.
        precision: of the convolutional networks: "float32", "bfloat16", "float16" or "auto". By default that of
            `dtype`, or of Keras's global policy. The weights and the loss are always float32.
        seed: of the initial weights, the order of the data and all noise. By default Keras's own seed decides.
        dtype: Keras's name for the precision: "float32", "mixed_bfloat16" or "mixed_float16".
        name: as in Keras.
        trainable: as in Keras.
        **settings: any key of the `model` table in `docs/settings.md`. The `temperature` and each weight may also be
            a schedule or a variable, and can be assigned later, as in `model.temperature = 0.5`.
    """

    _traced_for: int | None = None

    @classmethod
    def from_preset(cls, name: str, recipe: str = presets.DEFAULT_RECIPE, *, data: Any = None, **changes: Any) -> Self:
        """The model of a preset, such as "mnist". `changes` are arguments of the constructor.

        The preset "auto" derives the shape, the classes, the backbone and the weights of the loss from `data`:
        a `data.Dataset`, or whatever `data.load` takes, such as a folder or (images, labels).
        """
        from ivvae_tf.vae import arguments  # It reads data sets, which few models need.

        return cls(**arguments.arguments_from_preset(name, recipe, data, changes))

    @property
    def class_names(self) -> Any:
        """The name of each class id; with named heads, a dict of such lists."""
        return self.latents.by_head([list(head.class_names) for head in self.latents.heads])

    # Training.

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: None = None,
        loss_weights: None = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: bool | str = "auto",
        auto_scale_loss: bool = True,
    ) -> None:
        """As in Keras, but the model has its own loss. Metrics judge the class probabilities of labelled images.

        Each of Keras's metrics gets class ids or one-hot labels, as it needs. Your own get them as you gave them.

        Compiling again starts a new optimizer. Warm-ups, capacities and the schedules of the loss's weights go on.
        """
        for name, value in {"loss": loss, "loss_weights": loss_weights}.items():
            if value is not None:
                raise InputError(
                    f"compile takes no {name}, because the model has a loss of its own. Leave it out. The "
                    "constructor's objective, classification_weight and loss_terms change that loss."
                )
        refuse_keras_2("optimizer", optimizer)
        self.keep_frozen()
        self.weighting.steps.assign(int(self.steps_taken()))
        options = (run_eagerly, steps_per_execution, jit_compile, auto_scale_loss)
        super().compile(optimizer, None, None, metrics, weighted_metrics, *options)

    def adapt(self, images: Any, labels: Any = None, sites: Any = None) -> None:
        """With a backbone, fits the linear probe to N images and labels [N]. The first call also starts the networks.

        `fit` calls this. Call it yourself before `train_on_batch` or a loop of your own. What is frozen stays as it is,
        and a class that the model has learnt is kept even if these labels lack it.
        A model with sites needs it before `fit`, with each image's name of a site in `sites` [N].
        """

        def examples() -> Examples:
            read, ids = FitInput(self).whole(images, labels)
            return Examples(Reader(self).at_sites(read, sites), ids)

        self._adapt(examples)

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
        shuffle: bool = True,
        class_weight: Mapping[Any, Any] | None = None,
        sample_weight: None = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Sequence[int] = 1,
    ) -> keras.callbacks.History:
        """Trains as `keras.Model.fit` does, with a labelled and an unlabelled stream in every step.

        Args:
            x: images, or batches of images or of (images, labels). Each such batch is a step's unlabelled stream,
                and the labelled stream is drawn from the latest 10,000 labelled examples that have gone by.
            y: class ids or names [N], with -1, NaN or None for unlabelled; one-hot rows [N, C], with only zeros
                for unlabelled; a dict of either by head; or None.
            batch_size: for arrays, of both streams together, 512 by default. `labelled_share` of it comes from the
                labelled images, which cycle, and the rest from all the images, which define the epoch.
            class_weight: weighs each label, by class id or name; a dict of such by head. With a backbone it also
                multiplies each class's odds in the linear probe.
            sample_weight: is refused, because the KL terms belong to a whole batch.

        The other arguments are Keras's.
        """
        loops.check_compiled(self, "fit")
        refuse_sample_weight(sample_weight)
        given = FitInput(self)
        own_callbacks = loops.listed(callbacks)
        if validation_split and validation_data is None:
            (x, y), validation_data = given.split_off(x, y, validation_split)
        validation = None
        unclaimed_size = batch_size
        if validation_data is not None:
            images, labels = validation_pair(validation_data)
            if validation_batch_size is None and not is_batched(images):
                # As in Keras, arrays for validation take the training's batch size, even where a dataset ignores it.
                validation_batch_size = batch_size
                unclaimed_size = None if is_batched(x) else batch_size
            validation = given.for_validation(images, labels, validation_batch_size, validation_steps)
        training = given.weighted(given.for_training(x, y, unclaimed_size, steps_per_epoch, shuffle), class_weight)
        validated = loops.validated_epochs(validation_freq, epochs)

        epoch_steps = training.steps or 0
        if not int(self.steps_taken()):
            self.weighting.steps.assign(initial_epoch * epoch_steps)
        optimizers.check_schedule(self.optimizer, own_callbacks, epoch_steps * (epochs - initial_epoch))
        self._check_weights(epoch_steps * (epochs - initial_epoch))
        self._prepare_training()
        examples = functools.cache(lambda: training.examples(epochs - initial_epoch))
        self._adapt(examples, given.class_weights(class_weight))
        all_callbacks = loops.callback_list(self, callbacks, verbose, training, epochs)
        # Callbacks may change any weight, and some that log need every name from the first epoch on.
        loops.fit(self, training, validation, validated, range(initial_epoch, epochs), all_callbacks, bool(callbacks))
        if self.extractor and self.extractor.is_trainable and self.encoder.trainable:
            from ivvae_tf.vae import warm_start

            warm_start.refit_centroids(self, examples().images)
        if self.prior_is_known and not self.extractor and not is_batched(x):
            from ivvae_tf.vae import decision_fitting

            decision_fitting.fit_offsets(self, training.examples(1).images)
        return getattr(self, "history", None)

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: str | int = "auto",
        sample_weight: None = None,
        steps: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """The training loss and its terms on these data. The arguments are those of `fit`.

        A term that needs labels and has none is left out of the dict, and is NaN in the list.
        """
        loops.check_compiled(self, "evaluate")
        refuse_sample_weight(sample_weight)
        feed = FitInput(self).for_validation(x, y, batch_size, steps)
        logs = loops.test(self, feed.epoch(), loops.callback_list(self, callbacks, verbose, feed))
        return self._as_asked(logs, return_dict)

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: None = None,
        class_weight: Mapping[Any, Any] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """One step, whose labelled stream is the batch's own labelled images. It returns what `evaluate` does."""
        loops.check_compiled(self, "train_on_batch")
        refuse_sample_weight(sample_weight)
        if not getattr(self.encoder, "is_started", True):
            raise InputError("With a backbone, call model.adapt(images, labels) on all the data before train_on_batch.")
        feed = FitInput(self).weighted(FitInput(self).for_one_step(x, y), class_weight)
        self._prepare_training()
        self.reset_metrics()
        return self._as_asked(loops.train(self, feed.epoch(), keras.callbacks.CallbackList()), return_dict)

    def test_on_batch(self, x: Any, y: Any = None, sample_weight: None = None, return_dict: bool = False) -> Any:
        """What `evaluate` returns, for these images as one batch."""
        loops.check_compiled(self, "test_on_batch")
        refuse_sample_weight(sample_weight)
        logs = loops.test(self, FitInput(self).for_one_step(x, y).epoch(), keras.callbacks.CallbackList())
        return self._as_asked(logs, return_dict)

    @property
    def metrics_names(self) -> list[str]:
        """The names of the values that `evaluate` returns, in order."""
        compiled_metrics.build(self)
        # Not from `get_metrics_result`, which older releases of Keras sort, so that the loss would not come first.
        results = ((metric.name, metric.result()) for metric in self.metrics)
        names = (name for own, result in results for name in (result if isinstance(result, dict) else [own]))
        return [name for name in dict.fromkeys(names) if name != "gradient_norm"]

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        """One update, on a `Batch` or on plain images or (images, labels)."""
        return step.train(self, FitInput(self).as_batch(data))

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        return step.test(self, FitInput(self).as_batch(data))

    def predict_step(self, data: Any) -> Any:
        return self.call(keras.utils.unpack_x_y_sample_weight(data)[0])

    def _adapt(self, examples: Callable[[], Examples], class_weights: np.ndarray | None = None) -> None:
        if not self.extractor:
            return
        if not self.encoder.trainable:
            if not self.encoder.is_started:
                warnings.warn("The encoder was frozen before it saw any images, so nothing can learn.", stacklevel=3)
            return
        if self.tuned_classifiers:
            warnings.warn(
                "Only the linear probe learns from these labels, and the run's fine-tuned classifiers stay as they "
                "are. To refit those too, give ivvae_tf.run all the labels.",
                stacklevel=3,
            )
        from ivvae_tf.vae import warm_start  # It needs scikit-learn, which is slow to import.

        frozen = [] if self.decoder.trainable else self.decoder.get_weights()
        warm_start.adapt(self, *examples(), class_weights)
        if frozen:
            self.decoder.set_weights(frozen)

    def _check_weights(self, steps: int) -> None:
        """Refuses a schedule that starts or ends out of its setting's range, as a temperature of 0 is."""
        taken = int(self.steps_taken())
        given = schedules.weights_of(self.stream_loss.settings)
        for count in (taken, taken + max(steps - 1, 0)):
            values = {name: schedules.value(weight, count) for name, weight in given.items()}
            self.settings.parse(values, f"At step {count:,} of its schedule, ")

    def _prepare_training(self) -> None:
        self.keep_frozen()
        # A traced step would go on moving what has been frozen since.
        trained = hash(tuple(map(id, self.trainable_weights)))
        if self._traced_for != trained:
            self._traced_for = trained
            self.train_function = None
        self.stop_training = False
        step.build_optimizer(self)
        compiled_metrics.build(self)

    def _as_asked(self, logs: loops.Logs, return_dict: bool) -> Any:
        return logs if return_dict else [logs.get(name, np.nan) for name in self.metrics_names]

    # Arrays in and out.

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: str | int = "auto",
        steps: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
    ) -> Any:
        """Class probabilities [N, C] of N images, or of their first `steps` batches."""
        feed = FitInput(self).for_prediction(x, batch_size, steps)
        return loops.predict(self, feed.epoch(), loops.callback_list(self, callbacks, verbose, feed))

    def predict_on_batch(self, x: Any) -> Any:
        """Class probabilities [B, C] of one batch."""
        return loops.predict(self, iter([self.observe(Reader(self).read(x))]), keras.callbacks.CallbackList())

    def encode(self, images: Any, sites: Any = None) -> Code:
        """The class probabilities and the style of N images. A conditional style takes the likeliest class.

        `sites` names where they were taken, once or for each. By default a model with sites infers that.
        """
        return inference.encode(self, Reader(self).at_sites(images, sites))

    def classify(self, images: Any) -> Any:
        """The likeliest class id of each image, [N]; with named heads, a dict of them."""
        return tf.nest.map_structure(lambda probs: probs.argmax(-1), self.encode(images).class_probs)

    def novelty(self, images: Any) -> np.ndarray:
        """How unlike the training images each of N images is, [N]. Compare it with that of held-out images."""
        return inference.novelty(self, Reader(self).read(images))

    def needs_review(self, images: Any, min_recall: float | None = None) -> np.ndarray:
        """Bool [N]: whether a person should look at each of N images, as it is ambiguous or out of distribution.

        After `calibrate`, at most 1 - `min_recall` of each class's new images get a wrong class without it. By default
        that is the model's own share, which is 0.9 unless a run or `calibrate` was given another.
        """
        predictions = predict(self, Reader(self).read(images))
        return dataclasses.replace(predictions, decision=self.decision.with_min_recall(min_recall)).needs_review

    def calibrate(self, images: Any, labels: Any, *, groups: Any = None, min_recall: float | None = None) -> None:
        """Fits the confidence and `needs_review` to N images and labels that training has not seen.

        It sets `calibration`, a temperature for each head, which `encode`, `predict`, saved models and exports
        use. A head with fewer than 30 labels keeps a temperature of 1. No class changes, unless the model has a known
        `class_prior` or a run's `class_weight`.

        Args:
            images: N images.
            labels: as for `fit`.
            groups: a name or a number [N] that related images share, such as the shots of one object.
            min_recall: as for `needs_review`. Exports use it too.
        """
        from ivvae_tf.vae import decision_fitting  # It needs scikit-learn, which is slow to import.

        self.decision = self.decision.with_min_recall(min_recall)
        read = Reader(self).read(images)
        class_ids = as_labels(labels, self.latents.heads, len(read))
        heads = decision_fitting.held_out_sets(self, read, class_ids, as_groups(groups, len(read)))
        decision_fitting.fit_temperatures(self, heads)
        decision_fitting.fit_review(self, heads, read)

    def generate(self, classes: Any, style: Any = None, seed: int = 0, *, sites: Any = None) -> np.ndarray:
        """Draws images [N, *image_shape].

        Args:
            classes: class ids or names, one or [N]; class probabilities [N, C], to draw their mixture; or a dict
                of either by head. -1, or a head left out, is random.
            style: [J] or [N, J]; a dict by vector; or None for styles from the prior.
            seed: of whatever is left random.
            sites: the name of the site to draw, one or [N]. By default the first.
        """
        return inference.generate(self, classes, style, seed, sites)

    def reconstruct(self, images: Any, classes: Any = None, *, soft: bool = False, sites: Any = None) -> np.ndarray:
        """Redraws N images from their style, [N, *image_shape].

        Args:
            images: N images.
            classes: class ids or names to draw, one or [N]; a dict of them by head. None or -1 keeps the class.
            soft: keep a class as its probabilities instead of its likeliest value (the paper's Figure 7a).
            sites: the name of the site to draw them as, one or [N]. By default each keeps its own.
        """
        return inference.reconstruct(self, Reader(self).read(images), classes, soft, sites)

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

    def export(self, filepath: str | Path, format: str = "tf_saved_model", int8: bool = False, **kwargs: Any) -> None:
        """Writes a float32 SavedModel with the serving signatures, or with "onnx" or "litert" one file.

        With `int8`, that file's weights take a quarter of the space. Any other format, and those two with arguments
        for Keras's converters, are left to Keras, which exports the classifier.
        """
        has_converter_arguments = format in serving.FILE_FORMATS and kwargs.keys() - {"verbose"}
        is_left_to_keras = format not in serving.FORMATS or has_converter_arguments
        if int8 and is_left_to_keras:
            raise InputError(f"int8 needs the format {' or '.join(serving.FILE_FORMATS)}, and no other arguments.")
        with in_float32(self):
            if not is_left_to_keras:
                return serving.export(self, filepath, format, int8)
            self(tf.zeros((1, *self.image_shape)))  # Keras exports only a model that has been called.
            return super().export(filepath, format, **kwargs)

    def summary(self, *arguments: Any, **options: Any) -> None:
        """Prints Keras's table of the networks, with the shapes that they give."""
        # Keras learns a layer's shape from a call on symbolic tensors.
        images, sizes = keras.Input(self.image_shape), self.latents.class_sizes
        site_code = [keras.Input((len(self.sites),))] if self.sites else []
        features = [keras.Input((self.extractor.feature_size,))] if self.extractor else []
        self.encoder(images, *features, *site_code)
        for backbone in filter(None, (self.backbone, *self.further_backbones)):
            backbone(images)
        for decoder in filter(None, (self.decoder, self.feature_decoder)):
            decoder(keras.Input((self.latents.style_size + sum(sizes) + len(self.sites),)))
        super().summary(*arguments, **options)

    def get_config(self) -> dict[str, Any]:
        return stored.config_of(self)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return stored.model_of(cls, config)

    def compile_from_config(self, config: Mapping[str, Any]) -> None:
        if config:
            kept = {key: value for key, value in config.items() if key not in ("loss", "loss_weights")}
            self.compile(**keras.saving.deserialize_keras_object(kept))
            step.build_optimizer(self)

    def load_weights(self, filepath: str | Path, skip_mismatch: bool = False, **kwargs: Any) -> None:
        """As in Keras. Weights of other classes, or of another order of them, are refused, and nothing changes."""
        with stored.unchanged_if_refused(self):
            super().load_weights(filepath, skip_mismatch, **kwargs)

    def save_own_variables(self, store: Any) -> None:
        stored.save_state(self, store)

    def load_own_variables(self, store: Any) -> None:
        stored.load_state(self, store)
