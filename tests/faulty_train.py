"""The train command, which sends itself a signal at a chosen moment.

python faulty_train.py SIGNAL FUNCTION COUNT FLAGS...: the signal comes when FUNCTION has returned COUNT times.
"""

import itertools
import os
import pkgutil
import signal
import sys

from tensorflow.python.distribute.collective_all_reduce_strategy import CollectiveAllReduceExtended

from ivvae_tf import train
from ivvae_tf.runs.results import report_figures
from ivvae_tf.shell import cli

name, target, count, *flags = sys.argv[1:]
owner_name, _, attribute = target.rpartition(".")
owner, calls = pkgutil.resolve_name(owner_name), itertools.count(1)
original = getattr(owner, attribute)


def faulty(*args, **kwargs):
    result = original(*args, **kwargs)
    if next(calls) == int(count):
        os.kill(os.getpid(), signal.Signals[name])
    return result


setattr(owner, attribute, faulty)
report_figures.draw_figures = lambda *_: []
# By default a lost worker is noticed after most of a minute.
CollectiveAllReduceExtended._check_health_interval = 1
sys.argv[1:] = flags
cli.run(train.main, train.FLAGS, None)
