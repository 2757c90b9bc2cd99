"""Independent Vector VAE: a classifier, a style code and a generator from many images and few labels."""

from typing import TYPE_CHECKING

from ivvae_tf.core import lazy
from ivvae_tf.shell import startup

if TYPE_CHECKING or not startup.running_as_command():
    startup.import_tensorflow()
    # Importing the model registers it with Keras, which `keras.models.load_model` relies on.
    from ivvae_tf import losses, objectives, optimizers
    from ivvae_tf.core.errors import InputError, NonFiniteLossError
    from ivvae_tf.core.predictions import Code
    from ivvae_tf.networks import Decoder, Encoder
    from ivvae_tf.vae import IVVAE
else:
    startup.tune_environment()

if TYPE_CHECKING:
    from ivvae_tf.runs.run import Run
    from ivvae_tf.runs.train import run
    from ivvae_tf.sweeps import run_sweep

__all__ = [
    "IVVAE",
    "Code",
    "Decoder",
    "Encoder",
    "InputError",
    "NonFiniteLossError",
    "Run",
    "backbones",
    "data",
    "evaluation",
    "figures",
    "labelling",
    "losses",
    "metrics",
    "objectives",
    "optimizers",
    "run",
    "run_sweep",
]
# Matplotlib and scikit-learn load only for those who use them, and in a command TensorFlow does too.
__getattr__ = lazy.exports(
    __name__,
    {name: name for name in __all__}
    | {"IVVAE": "vae", "Code": "core.predictions", "Decoder": "networks", "Encoder": "networks"}
    | {"InputError": "core.errors", "NonFiniteLossError": "core.errors"}
    | {"Run": "runs.run", "run": "runs.train", "run_sweep": "sweeps"},
)
