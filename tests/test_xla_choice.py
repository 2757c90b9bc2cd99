"""The command's loop on the code path of one GPU, which is taken here on a CPU."""

import keras
import pytest
import tensorflow as tf
from helpers import TINY_RUN, command, read_csv


def rotating(plan):
    return keras.Sequential([keras.layers.RandomRotation(0.1), keras.layers.Flatten()])


def calling_python(plan):
    def unchanged(images):
        return tf.ensure_shape(tf.numpy_function(lambda array: array, [images], images.dtype), images.shape)

    return keras.Sequential([keras.layers.Lambda(unchanged, output_shape=plan.image_shape), keras.layers.Flatten()])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoder", "flags"), [("rotating", []), ("calling_python", ["--set=training.jit_compile=false"])]
)
def test_a_network_that_xla_cannot_compile_trains_on_one_gpu(encoder, flags, sprites, tmp_path, monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind=None: [tf.config.PhysicalDevice("gpu", "GPU")])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: {})

    # What follows training does not depend on XLA.
    class Trained(Exception):
        pass

    def stop(*_):
        raise Trained

    monkeypatch.setattr("ivvae_tf.IVVAE.save", stop)
    own = f"--set=model.encoder={__name__}:{encoder}"
    with pytest.raises(Trained):
        command("train", f"--dataset={sprites}", f"--workdir={tmp_path}", "--epochs=1", own, *TINY_RUN, *flags)
    assert len(read_csv(tmp_path / "history.csv")) == 1
