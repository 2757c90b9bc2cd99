"""Times the paper's step, with its input pipeline and its share of validation, in turns with PyTorch's.

python benchmarks/step_speed.py --torch_python=torch-env/bin/python --dataset=mnist
python benchmarks/step_speed.py --torch_python=torch-env/bin/python --dataset=dsprites.npz --steps=3
"""

import argparse
import itertools
import statistics
import subprocess
import time
from pathlib import Path

from ivvae_tf.core.lazy import tf  # The package must be what loads it, to choose the commands' kernels.
from ivvae_tf.runs.planning import plan_run
from ivvae_tf.runs.preparation import resolve_run
from ivvae_tf.runs.request import Request
from ivvae_tf.shell import startup
from ivvae_tf.training.building import build_model
from ivvae_tf.training.run_batches import training_batches, validation_batches


def main(torch_python: str, dataset: str, precision: str, steps: int, rounds: int) -> None:
    startup.tune_environment()
    request = Request.from_arguments(dataset, recipe="paper", precision=precision)
    config, table = resolve_run(request, plan_run(request, None))
    training = training_batches(table, config)
    validation = validation_batches(table, config)
    jit_compile = bool(tf.config.get_visible_devices("GPU"))
    train_step = tf.function(build_model(config, table).train_step, jit_compile=jit_compile, autograph=False)
    test_step = tf.function(build_model(config, table).test_step, [validation.dataset.element_spec], autograph=False)
    stream = iter(training.dataset)

    def ours() -> float:
        ends = [time.perf_counter()]
        for _ in range(steps):
            float(train_step(next(stream))["loss"])
            ends.append(time.perf_counter())
        for batch in validation.dataset:
            float(test_step(batch)["loss"])
        step = statistics.median(later - earlier for earlier, later in itertools.pairwise(ends))
        return 1000 * (step + (time.perf_counter() - ends[-1]) / training.steps)

    def torch(*flags: str) -> float:
        script = Path(__file__).with_name("torch_step.py")
        return float(subprocess.check_output([torch_python, script, config.preset, f"--steps={steps}", *flags]))

    ours()
    turns = [(ours(), torch(), torch("--tuned")) for _ in range(rounds)]
    own, plain, tuned = map(statistics.median, zip(*turns, strict=True))
    print(
        f"ivvae_tf {own:.0f} ms, PyTorch {plain:.0f} ms ({plain / own:.2f}×), tuned {tuned:.0f} ms ({tuned / own:.2f}×)"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch_python", required=True)
    parser.add_argument("--dataset", default="mnist")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    main(**vars(parser.parse_args()))
