"""Writes the class, the confidence, needs_review and the style of image files to a CSV, or lists those to label next.

python -m ivvae_tf.predict --workdir=runs/photos --images=new_photos --output=predictions.csv
python -m ivvae_tf.predict --workdir=runs/photos --images=photos --output=next.csv --suggest=100
"""

from absl import flags

from ivvae_tf.core.errors import InputError
from ivvae_tf.shell import cli

FLAGS = flags.FlagValues()
cli.define_run(FLAGS)
flags.DEFINE_string("images", None, "An image file, or a folder of them.", FLAGS, required=True)
flags.DEFINE_string("output", None, "The CSV file to write.", FLAGS, required=True)
flags.DEFINE_string("site", None, "Where all the images were taken. Default: inferred from each image.", FLAGS)
cli.define_min_recall(FLAGS)
flags.DEFINE_integer(
    "suggest",
    None,
    "List only the N unlabelled images most worth labelling. Fill in the label column, and train with --labels.",
    lower_bound=1,
    flag_values=FLAGS,
)


def main() -> None:
    if FLAGS.site and FLAGS.suggest:
        raise InputError("--suggest infers the sites, so that its list can cover them all. Leave --site out.")
    cli.check_exist([FLAGS.images])
    run = cli.opened_run(FLAGS)
    from ivvae_tf.core import files
    from ivvae_tf.labelling import suggestions

    output = cli.path(FLAGS.output)
    suggestions.check_output(output)
    if FLAGS.suggest:
        table = run.suggest(FLAGS.suggest, FLAGS.images)
        suggestions.write(table, output)
        count = len(table)
    else:
        count = files.write_in_parts(
            output, run.predict_in_parts(FLAGS.images, FLAGS.site, min_recall=FLAGS.min_recall)
        )
    print(f"Wrote {count:,} rows to {output}.")


if __name__ == "__main__":
    cli.run(main, FLAGS, __doc__)
