"""Serves a local page for labelling a folder of images, or lists the images most worth labelling.

    python -m ivvae_tf.label --dataset=photos
    python -m ivvae_tf.label --dataset=photos --labels=labels.csv --classes=cat,dog
    python -m ivvae_tf.label --dataset=photos --suggest=50 --output=next.csv

It needs no run and no label, and never moves or changes an image.
"""

import signal
from pathlib import Path

from absl import flags

from ivvae_tf.core.errors import InputError
from ivvae_tf.data.options import DataOptions, Options
from ivvae_tf.shell import cli, startup

FLAGS = flags.FlagValues()
flags.DEFINE_string("dataset", None, "A folder of images.", FLAGS, required=True)
flags.DEFINE_multi_string(
    "labels", [], "The CSV that answers go to. Default: labels.csv in the folder. --suggest takes several.", FLAGS
)
flags.DEFINE_list("classes", [], "Class names to start with, in the order of their keys.", FLAGS)
flags.DEFINE_integer("port", 0, "The page's port on 127.0.0.1. Default: any free one.", 0, 65535, FLAGS)
flags.DEFINE_string(
    "backbone",
    "auto",
    "The pretrained network: auto (default: dinov2_small for photos, with siglip_base to guess from the names of the "
    "classes), none, dinov2_small, dinov2_base, hf://OWNER/NAME, a folder, or A+B. With none, it sees the pixels.",
    FLAGS,
)
flags.DEFINE_integer("suggest", None, "Serve no page, but write the N images most worth labelling.", 1, None, FLAGS)
flags.DEFINE_string("output", None, "The CSV file that --suggest writes.", FLAGS)
flags.DEFINE_integer("seed", 0, "Of the random parts of the choice.", 0, 2**31 - 1, FLAGS)
cli.define_data_options(FLAGS, "labels", "factors", "data_dir")


def main() -> None:
    if bool(FLAGS.suggest) != bool(FLAGS.output):
        raise InputError("--suggest and --output go together, as in --suggest=50 --output=next.csv.")
    folder = cli.path(FLAGS.dataset)
    if not folder.is_dir():
        raise InputError(f"--dataset must be a folder of image files, and {folder} is no folder.")
    # Here --classes names the classes, where the data option of that name counts them.
    option_names = set(DataOptions.model_fields) - {"classes"}
    options = Options.from_keywords(cli.given(FLAGS, *option_names))
    startup.start_tensorflow()
    if FLAGS.suggest:
        _write_suggestions(folder, options)
    else:
        _serve_page(folder, options)


def _write_suggestions(folder: Path, options: Options) -> None:
    from ivvae_tf.labelling import start, suggestions, train_command

    output = cli.path(FLAGS.output)
    suggestions.check_output(output)
    table = start.suggest_images(folder, options, FLAGS.suggest, FLAGS.classes, FLAGS.backbone, FLAGS.seed)
    suggestions.write(table, output)
    tables = dict.fromkeys(str(path) for path in (*options.labels, output))
    next_flags = train_command.shell_join(f"--labels={path}" for path in tables)
    print(f"Wrote {len(table):,} rows to {output}. Fill in the labels, then train or suggest again with {next_flags}")


def _serve_page(folder: Path, options: Options) -> None:
    from ivvae_tf.labelling import server, start

    # A busy port is reported before the slow reading of the images.
    port = server.reserve_port(FLAGS.port)
    page = start.open_page(folder, options, FLAGS.classes, FLAGS.backbone, FLAGS.seed)
    http_server, address = page.listening(port)
    print(f"Open {address}\nEach answer is saved to {page.summary()['table']}. Press Ctrl+C when done.", flush=True)
    # Serving ends at Ctrl+C. A shell's background jobs ignore that signal, so SIGTERM ends it in the same way.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    http_server.serve_forever()

    summary = page.summary()
    print(f"\n{summary['labelled']:,} of {summary['total']:,} images have a label.")
    for caution in summary["cautions"]:
        print(caution)
    print(f"Train with:\n{summary['command']}")


if __name__ == "__main__":
    cli.run(main, FLAGS, __doc__)
