"""What the commands share: flag parsing, a quiet start, and short messages for a user's mistakes."""

import sys
import warnings
from collections.abc import Callable, Sequence

from absl import app, flags, logging

from ivvae_tf import startup
from ivvae_tf.errors import InputError, NonFiniteLossError


def run(main: Callable[[], None], own_flags: flags.FlagValues, description: str | None) -> None:
    """Runs a command. Its flags live apart from absl's global ones, to which TensorFlow adds hundreds."""

    def parse(argv: Sequence[str]) -> Sequence[str]:
        if {"-h", "-help", "--help", "--helpshort", "--helpfull"} & set(argv[1:]):
            _, _, flag_help = own_flags.main_module_help().partition(":\n")
            print(f"{description}\nFlags:\n{flag_help}")
            sys.exit(0)
        try:
            unused = own_flags(argv)[1:]
        except flags.Error as error:
            sys.exit(f"Error: {error}\nPass --help to see the flags.")
        if unused:
            sys.exit(f"Error: unexpected argument {unused[0]!r}. Flags take the form --name=value; see --help.")
        return flags.FLAGS(argv[:1])

    def start(_: Sequence[str]) -> None:
        logging.set_verbosity(logging.ERROR)
        warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
        try:
            startup.start_tensorflow()
            main()
        except (InputError, NonFiniteLossError, OSError) as error:
            sys.exit("\n".join([f"Error: {error}", *getattr(error, "__notes__", [])]))
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr)
            sys.exit(130)

    app.run(start, flags_parser=parse)
