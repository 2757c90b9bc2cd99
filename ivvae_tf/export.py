"""Publishes a run's model as the next numbered SavedModel version, for TF Serving.

python -m ivvae_tf.export --workdir=runs/mnist --output=/models/ivvae
"""

from absl import flags

from ivvae_tf import cli

FLAGS = flags.FlagValues()
cli.define_workdir(FLAGS)
flags.DEFINE_string("output", None, "The folder that holds the versions. Default: the run's serving folder.", FLAGS)


def main() -> None:
    from ivvae_tf import rundir

    run = rundir.RunDir(cli.path(FLAGS.workdir))
    print(rundir.publish(run.read_model(), cli.path(FLAGS.output) if FLAGS.output else run.serving_folder))


if __name__ == "__main__":
    cli.run(main, FLAGS, __doc__)
