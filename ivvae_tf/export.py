"""Publishes a run's model as the next numbered SavedModel for TF Serving, or as an ONNX or LiteRT file.

python -m ivvae_tf.export --workdir=runs/mnist --output=/models/ivvae
python -m ivvae_tf.export --workdir=runs/mnist --format=onnx --output=digits.onnx
python -m ivvae_tf.export --workdir=runs/mnist --format=litert --output=digits.tflite
"""

from absl import flags

from ivvae_tf import serving
from ivvae_tf.shell import cli

FLAGS = flags.FlagValues()
cli.define_run(FLAGS)
flags.DEFINE_string(
    "output", None, "The folder of numbered SavedModels, or the file to write. Default: in the run's folder.", FLAGS
)
flags.DEFINE_enum("format", serving.SAVED_MODEL, serving.FORMATS, f"Default: {serving.SAVED_MODEL}.", FLAGS)
flags.DEFINE_bool("int8", False, "Store the weights of an ONNX or LiteRT file as 8-bit integers.", FLAGS)
cli.define_min_recall(FLAGS)


def main() -> None:
    serving.check_format(FLAGS.format, FLAGS.int8)
    run = cli.opened_run(FLAGS)
    print(run.export(FLAGS.output, FLAGS.format, min_recall=FLAGS.min_recall, int8=FLAGS.int8))


if __name__ == "__main__":
    cli.run(main, FLAGS, __doc__)
