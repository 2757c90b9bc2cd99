"""Trains on `mnist_sample` with few labels, from arrays and from a `tf.data` pipeline of the same arrays.

python benchmarks/pipeline_against_arrays.py --labels_per_class=10 --steps=300 --seeds=3
"""

import argparse

import numpy as np

import ivvae_tf
from ivvae_tf.batches import streams
from ivvae_tf.core.lazy import tf

BATCH_SIZE = 150


def main(labels_per_class: int, steps: int, seeds: int) -> None:
    sample, errors = ivvae_tf.data.load("mnist_sample"), {"arrays": [], "pipeline": []}
    images = np.asarray(sample.train.images)
    for seed in range(seeds):
        labels = ivvae_tf.data.keep_labels(sample.train.labels, labels_per_class, seed)
        for source, found in errors.items():
            model = ivvae_tf.IVVAE.from_preset("mnist_sample", seed=seed)
            model.compile(ivvae_tf.optimizers.adam(steps))
            if source == "arrays":
                model.fit(images, labels, BATCH_SIZE, steps_per_epoch=steps, verbose=0)
            else:
                # A pipeline's batch is the unlabelled stream alone, so both ways take equally many images a step.
                examples = tf.data.Dataset.from_tensor_slices((images, labels)).shuffle(len(images), seed).repeat()
                size = streams.main_size(BATCH_SIZE, model.labelled_share)
                model.fit(examples.batch(size), steps_per_epoch=steps, verbose=0)
            found.append(np.mean(model.classify(sample.test.images) != sample.test.labels))
            print(f"seed {seed}, {source}: {found[-1]:.1%}", flush=True)
    print(", ".join(f"{source} {np.mean(found):.1%}" for source, found in errors.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labels_per_class", type=int, default=10)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seeds", type=int, default=3)
    main(**vars(parser.parse_args()))
