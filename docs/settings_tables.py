"""Writes the tables of `settings.md` from the settings' own declarations.

python docs/settings_tables.py
"""

import json
from pathlib import Path

from ivvae_tf.config.schema import Config
from ivvae_tf.core.settings import allowed

PAGE = Path(__file__).with_name("settings.md")
HEADING = "## Every setting\n"
INTRODUCTION = """
The default holds where the preset says nothing. The keys of `model` are also arguments of `IVVAE`.
`python docs/settings_tables.py` writes these tables from the code.
"""


def tables() -> str:
    rows: dict[str, list[str]] = {}
    for key, field in Config.settings():
        table, _, name = key.partition(".") if "." in key else ("", "", key)
        if key != "objective":
            default = "" if field.is_required() or field.default is None else f"`{json.dumps(field.default)}`"
            rows.setdefault(table, []).append(f"| `{name}` | {default} | {allowed(field)} | {field.description} |\n")
    header = "| Key | Default | Values | Meaning |\n|---|---|---|---|\n"
    return "".join(
        f"\n### {f'`{table}`' if table else 'Top level'}\n\n{header}{''.join(own)}" for table, own in rows.items()
    )


def page() -> str:
    return PAGE.read_text(encoding="utf-8").partition(HEADING)[0] + HEADING + INTRODUCTION + tables()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
