"""Draws a figure with a run's model, for images or classes of your choice, or writes redrawn photos to a folder.

python -m ivvae_tf.generate --workdir=runs/mnist --output=new.png --classes=3,7
python -m ivvae_tf.generate --workdir=runs/mnist --output=styles.png --images=my_digit.png
python -m ivvae_tf.generate --workdir=runs/mnist --output=moving.gif --indices=0,1,2
python -m ivvae_tf.generate --workdir=runs/photos --output=redrawn --images=new_photos --redraw
"""

from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from ivvae_tf.core.errors import InputError, check_choice
from ivvae_tf.data.findings import counted
from ivvae_tf.shell import cli

if TYPE_CHECKING:
    from ivvae_tf.vae import IVVAE

FLAGS = flags.FlagValues()
cli.define_run(FLAGS)
flags.DEFINE_string(
    "output",
    None,
    "A .png, .pdf or .svg file; a .gif for moving traversals; a folder for --redraw.",
    FLAGS,
    required=True,
)
flags.DEFINE_enum(
    "figure",
    None,
    [
        "styles",
        "samples",
        "reconstructions",
        "traversals",
        "interpolation",
        "nearest_styles",
        "class_changes",
        "evidence",
    ],
    "What to draw. Default: styles if images are chosen, else samples; traversals for a .gif.",
    FLAGS,
)
flags.DEFINE_bool("redraw", False, "Write each of --images as other classes, at its own size. It resumes.", FLAGS)
flags.DEFINE_multi_string("images", [], "An image file, or a folder of them. May be repeated.", FLAGS)
flags.DEFINE_list("indices", [], "Images of the run's test split, by position, such as 0,5,9.", FLAGS)
flags.DEFINE_list("classes", [], "Class names, such as 3,7; with several heads, as head:name. Default: all.", FLAGS)
flags.DEFINE_list("sites", [], "With --redraw, the sites to redraw the images as, in place of other classes.", FLAGS)
flags.DEFINE_integer("count", 8, "Rows of samples, or of test images if none are chosen. Default: 8.", 1, 100, FLAGS)
flags.DEFINE_integer("seed", 0, "Of the samples. Default: 0.", flag_values=FLAGS)
cli.define_moved_data(FLAGS)


def main() -> None:
    output = cli.path(FLAGS.output)
    cli.check_exist(FLAGS.images)
    if FLAGS.redraw:
        _redraw(output)
    else:
        _draw(output)


def _redraw(output: Path) -> None:
    if not FLAGS.images or FLAGS.figure or FLAGS.indices:
        raise InputError("--redraw takes its photos from --images, and goes with neither --figure nor --indices.")
    run = cli.opened_run(FLAGS)
    from ivvae_tf.core import files
    from ivvae_tf.runs.results.redrawn_files import TABLE

    written = run.redraw_to_folder(FLAGS.images, output, _classes(run.model), sites=FLAGS.sites or None)
    table = files.read_table(output / TABLE)
    reached = table["reached"].str.lower().eq("true").sum()
    earlier = f", beside {len(table) - written:,} that were there" if len(table) > written else ""
    print(
        f"Wrote {counted(written, 'image')} and {TABLE} to {output}{earlier}. The model takes {reached:,} of them for "
        "what was asked for."
    )


def _draw(output: Path) -> None:
    kind = _kind(output)
    run = cli.opened_run(FLAGS)
    from ivvae_tf.analysis.file_predictions import files_in
    from ivvae_tf.runs.results import replaceable, report_files

    replaceable.check_picture(output, files_in(FLAGS.images))
    indices = [int(text) if text.isdecimal() else text for text in FLAGS.indices]
    figure = run.draw(
        kind, FLAGS.images or None, indices=indices, classes=_classes(run.model), count=FLAGS.count, seed=FLAGS.seed
    )
    report_files.save_figure(figure, output)
    print(output)


def _kind(output: Path) -> str:
    """The figure that the flags ask for. A flag that it would ignore is an error."""
    check_choice("ending of --output", output.suffix.lower(), (".png", ".gif", ".pdf", ".svg"))
    is_animated = output.suffix.lower() == ".gif"
    has_images = FLAGS.images or FLAGS.indices
    default_still = "styles" if has_images else "samples"
    kind = FLAGS.figure or ("traversals" if is_animated else default_still)
    if FLAGS.sites:
        raise InputError("--sites goes with --redraw.")
    if is_animated and kind != "traversals":
        raise InputError(f"Only traversals move. Write {kind} to a .png.")
    if kind == "samples" and has_images:
        raise InputError("Samples start from no image. Use --figure=styles, or drop --images and --indices.")
    if FLAGS.classes and kind in ("reconstructions", "traversals", "interpolation"):
        raise InputError(f"--figure={kind} keeps each image's own class. Use --figure=styles, or drop --classes.")
    return "animated_traversals" if is_animated else kind


def _classes(model: "IVVAE") -> list[str] | dict[str, list[str]] | None:
    if len(model.latents.heads) == 1 or not FLAGS.classes:
        return FLAGS.classes or None
    by_head: dict[str, list[str]] = {}
    for text in FLAGS.classes:
        head, _, name = text.partition(":")
        by_head.setdefault(head, []).append(name)
    return by_head


if __name__ == "__main__":
    cli.run(main, FLAGS, __doc__)
