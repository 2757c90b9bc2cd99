"""Refuses objects of Keras 2, which Keras 3 would fail on with errors that do not say why."""

from ivvae_tf.core.errors import InputError


def refuse_keras_2(role: str, given: object) -> None:
    if any(kind.__module__.startswith("tf_keras.") for kind in type(given).__mro__):
        raise InputError(
            f"The {role} is of Keras 2 (tf_keras), and this package needs Keras 3. Make it with `import keras`, or "
            "unset the environment variable TF_USE_LEGACY_KERAS, under which `tf.keras` is Keras 2."
        )
