"""Fits a run's confidence."""

from ivvae_tf.model import IVVAE
from ivvae_tf.runs.experiment import Experiment


def calibrate(experiment: Experiment, model: IVVAE) -> None:
    if experiment.calibration:
        split_name, rows, labels = experiment.calibration
        model.calibrate(experiment.images_of(split_name)[rows], labels)
