"""Trains an IV-VAE, then writes its scores, figures, report and SavedModel to a run folder.

    python -m ivvae_tf.train --dataset=mnist_sample
    python -m ivvae_tf.train --dataset=photos --labels=labels.csv
    python -m ivvae_tf.train --dataset=photos --class_names=glass,paper,metal
    python -m ivvae_tf.train --dataset=mnist --recipe=paper --epochs=30 --set=objective.tc_style=8

Precedence: defaults < preset < --config < flags. The same command again resumes the run, or trains a
new version of it if images or labels have changed.
"""

from typing import TYPE_CHECKING

from absl import flags

from ivvae_tf.core.errors import check_choice
from ivvae_tf.shell import cli, startup

if TYPE_CHECKING:
    from ivvae_tf.training.devices import Devices

FLAGS = flags.FlagValues()
flags.DEFINE_string(
    "dataset",
    None,
    "A folder of images, an npz, mnist_sample (no download), mnist, fashion_mnist, dsprites, any other image "
    "classification dataset of TensorFlow Datasets, or a folder of IDX files.",
    FLAGS,
)
flags.DEFINE_string("workdir", None, "The folder of the experiment. Default: runs/DATASET.", FLAGS)
cli.define_data_options(FLAGS)
flags.DEFINE_string(
    "preset",
    None,
    "mnist, mnist_sample, fashion_mnist, dsprites, dsprites_few_labels, or auto, which derives the settings from "
    "the images. Default: the dataset's own, else auto.",
    FLAGS,
)
flags.DEFINE_string(
    "backbone",
    None,
    "The pretrained network: auto (default: dinov2_small for photos, with siglip_base beside it where the labels "
    "favour that or --class_names is given), none, dinov2_small, dinov2_base, siglip_base, hf://OWNER/NAME, a folder, "
    "a .keras file or module:function. A+B uses both.",
    FLAGS,
)
flags.DEFINE_string(
    "finetune",
    None,
    "What to train of the backbone: auto (default: whatever cross-validation shows to pay), none, head, tail or all.",
    FLAGS,
)
flags.DEFINE_bool("dry_run", False, "Only show what was found in the data.", FLAGS)
flags.DEFINE_string("recipe", None, "tuned (default), or paper for exactly the paper's training.", FLAGS)
flags.DEFINE_string(
    "objective",
    None,
    "iv_vae (default), iv_vae_collective, beta_tcvae, beta_tcvae_collective, joint_vae, beta_vae, vae, "
    "factor_vae, dip_vae_i, dip_vae_ii, or your own as module:Class.",
    FLAGS,
)
flags.DEFINE_bool("classifier_only", None, "Fit only the classifier, in seconds: no decoder and no drawings.", FLAGS)
flags.DEFINE_integer("folds", None, "Also cross-validate the classifier, in so many folds by group.", flag_values=FLAGS)
cli.define_min_recall(FLAGS, "Default: 0.9.")
flags.DEFINE_list("class_weight", None, "What missing a class costs, such as crack=5,blowhole=5.", flag_values=FLAGS)
flags.DEFINE_integer("labels_per_class", None, "Labels of each class; 0 is unsupervised.", flag_values=FLAGS)
flags.DEFINE_integer("epochs", None, "Passes over the training images.", flag_values=FLAGS)
flags.DEFINE_integer("seed", None, "Of the labelled subset, the weights and the noise.", flag_values=FLAGS)
flags.DEFINE_string("precision", None, "auto (default), float32 or bfloat16, for the networks in training.", FLAGS)
flags.DEFINE_string(
    "strategy",
    "auto",
    "one_device, mirrored (this machine's GPUs), multi_worker (from TF_CONFIG), or auto (default): all there is.",
    FLAGS,
)
flags.DEFINE_string("config", None, "A TOML file of settings, such as another run's config.toml.", FLAGS)
flags.DEFINE_multi_string("set", [], "Any setting as key=value, such as model.style=16.", FLAGS)


def main() -> None:
    from ivvae_tf.config.sources import parse_class_weights
    from ivvae_tf.data import Dataset, loading
    from ivvae_tf.runs.planning import plan_run
    from ivvae_tf.runs.request import Request
    from ivvae_tf.training.devices import STRATEGIES

    check_choice("strategy", FLAGS.strategy, STRATEGIES)
    arguments = cli.given(FLAGS, *set(FLAGS) - {"workdir", "strategy", "dry_run"})
    if "class_weight" in arguments:
        arguments["class_weight"] = parse_class_weights(arguments["class_weight"])
    request = Request.from_arguments(**arguments)
    # Mistakes in the data show before TensorFlow loads, unless it is what reads them.
    if loading.needs_tensorflow(request.config.dataset, request.config.data.data_dir):
        devices = _start_devices()
        plan = plan_run(request, FLAGS.workdir)
    else:
        plan = plan_run(request, FLAGS.workdir)
        devices = None

    if FLAGS.dry_run:
        print(Dataset.from_table(plan.table))
    else:
        devices = devices or _start_devices()
        from ivvae_tf.runs.train import train

        run = train(request, plan, devices)
        if run is None:
            return
        print(run.summary())
    if plan.changes:
        print(plan.describe_changes())


def _start_devices() -> "Devices":
    from ivvae_tf.training.devices import Devices

    startup.start_tensorflow()
    return Devices.start(FLAGS.strategy)


if __name__ == "__main__":
    cli.run(main, FLAGS, __doc__)
