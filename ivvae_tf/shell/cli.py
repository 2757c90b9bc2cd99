"""What the commands share: flag parsing, a quiet start, and short messages for a user's mistakes."""

import functools
import sys
import textwrap
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_origin

from absl import app, flags, logging

from ivvae_tf.core.errors import InputError, NonFiniteLossError, Stopped
from ivvae_tf.core.text import printable
from ivvae_tf.data.options import REPEATED, DataOptions
from ivvae_tf.shell import startup, terminal

if TYPE_CHECKING:
    from ivvae_tf.runs.run import Run


def define_run(own_flags: flags.FlagValues) -> None:
    flags.DEFINE_string("workdir", None, "The folder of a run.", own_flags, required=True)
    flags.DEFINE_integer(
        "version", None, "Which of its versions. Default: the newest that has finished.", flag_values=own_flags
    )
    flags.DEFINE_bool("trust_code", False, "Import the modules of your own that the run's settings name.", own_flags)


def define_min_recall(own_flags: flags.FlagValues, default: str = "Default: the run's own.") -> None:
    meaning = "At least this share of each class's new images get their class or needs_review."
    flags.DEFINE_float("min_recall", None, f"{meaning} {default}", flag_values=own_flags)


def define_moved_data(own_flags: flags.FlagValues) -> None:
    flags.DEFINE_string("dataset", None, "The dataset, if it is no longer where the settings say.", own_flags)
    flags.DEFINE_multi_string(
        "labels", None, "For a run of format 1 or 2, its table of labels, if that has moved.", own_flags
    )
    flags.DEFINE_string("data_dir", None, "Where TensorFlow Datasets keeps its data.", own_flags)


def define_data_options(own_flags: flags.FlagValues, *but: str) -> None:
    """A flag for each field of `DataOptions`. A list has commas; one of files or patterns repeats its flag instead."""
    by_type: dict[Any, Any] = {bool: flags.DEFINE_bool, float: flags.DEFINE_float, int | None: flags.DEFINE_integer}
    for name, field in DataOptions.model_fields.items():
        define = by_type.get(field.annotation, flags.DEFINE_string)
        text = str(field.description).replace("`", "")
        if name in REPEATED:
            define = flags.DEFINE_multi_string
            text += " May be repeated."
        elif get_origin(field.annotation) in (tuple, dict):
            define = flags.DEFINE_list
        if name not in ("classes", *but):
            define(name, None, text, flag_values=own_flags)


def given(own_flags: flags.FlagValues, *names: str) -> dict[str, Any]:
    """The flags that the user has set, of these `names` or of all."""
    return {name: own_flags[name].value for name in names or own_flags if name in own_flags and own_flags[name].present}


def opened_run(own_flags: flags.FlagValues) -> "Run":
    from ivvae_tf.runs.workdir import Workdir

    Workdir(path(own_flags.workdir)).checked_number(own_flags.version)
    startup.start_tensorflow()
    from ivvae_tf.runs.run import Run

    return Run.open(**given(own_flags, "workdir", "version", "dataset", "labels", "data_dir", "trust_code"))


def path(flag_value: str) -> Path:
    # The shell leaves the ~ of --flag=~/file alone.
    return Path(flag_value).expanduser()


def check_exist(flag_values: Sequence[str]) -> None:
    for value in flag_values:
        if not path(value).exists():
            raise InputError(f"{value} does not exist.")


@functools.cache
def _warn_once(message: str) -> None:
    # Python would repeat it for each line of code that gives it.
    print(f"Warning: {message}", file=sys.stderr)


def _print_help(own_flags: flags.FlagValues, description: str | None) -> None:
    print(f"{description}\nFlags:")
    for name in own_flags:
        print(textwrap.fill(f"--{name}: {own_flags[name].help}", 100, initial_indent="  ", subsequent_indent=" " * 6))


def run(main: Callable[[], None], own_flags: flags.FlagValues, description: str | None) -> None:
    """Runs a command. Its flags live apart from absl's global ones, to which TensorFlow adds hundreds."""

    def parse(argv: Sequence[str]) -> Sequence[str]:
        if {"-h", "-help", "--help", "--helpshort", "--helpfull"} & set(argv[1:]):
            _print_help(own_flags, description)
            sys.exit(0)
        try:
            unused = own_flags(argv)[1:]
        except flags.Error as error:
            sys.exit(printable(f"Error: {error}\nPass --help to see the flags."))
        if unused:
            sys.exit(f"Error: unexpected argument {unused[0]!r}. Flags take the form --name=value; see --help.")
        return flags.FLAGS(argv[:1])

    def start(_: Sequence[str]) -> None:
        logging.set_verbosity(logging.ERROR)
        warnings.showwarning = lambda message, *_, **__: _warn_once(str(message))
        try:
            with startup.fewer_collections():
                main()
        except (InputError, NonFiniteLossError, OSError) as error:
            lines = [f"Error: {error}", *getattr(error, "__notes__", [])]
            sys.exit(printable("\n".join(lines)))
        except Stopped as stop:
            print(stop, file=sys.stderr)
            sys.exit(128 + stop.signal)
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr)
            sys.exit(130)

    with terminal.escaped_output():
        app.run(start, flags_parser=parse)
