"""Serves the labelling page. Images are asked for by number, so no request ever names a file."""

import collections
import io
import logging
import os
import secrets
import socket
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import flask
import numpy as np
import pydantic
from PIL import Image
from werkzeug import exceptions, serving

from ivvae_tf.core.errors import InputError
from ivvae_tf.core.text import decode_file_names
from ivvae_tf.data.table import ImageTable
from ivvae_tf.labelling import train_command
from ivvae_tf.labelling.active_learner import TABS, ActiveLearner
from ivvae_tf.labelling.loading import ProbeFitter
from ivvae_tf.labelling.store import Outdated, Seen, State, Step, Store

_HOST = "127.0.0.1"
_RECENT_ANSWERS = 10
_SMALLEST_SIDE = 32
_LARGEST_SIDE = 2048
_ASSETS = Path(__file__).with_name("page")
# Flask would ask the system, and the registry of Windows may call a script plain text, which browsers do not run.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}


class _Answer(pydantic.BaseModel, strict=True):
    """`classes` are those that were in view, and `labels` the ones that the `images` were shown with."""

    images: list[int] = []
    rejected: list[int] = []
    name: str = ""
    names: dict[str, str] = {}
    step: int = 0
    classes: list[str] | None = None
    labels: list[str] = []


def reserve_port(port: int = 0) -> socket.socket:
    """Takes that port at once, for `Page.listening`. Port 0 stands for any free one."""
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        raise InputError(
            f"The page cannot use port {port}: {os.strerror(error.errno or 0)}. "
            "Give another with --port, or leave that out for any free one."
        ) from error


class Page:
    """The Flask `app` for a table's images and a store's labels. Every request needs the `token`."""

    def __init__(
        self,
        table: ImageTable,
        fit_probe: ProbeFitter,
        store: Store,
        command: Callable[[Sequence[str]], str],
        seed: int = 0,
    ) -> None:
        """`command` gives the one that trains on the labels, for the present classes."""
        self._table = table
        self._store = store
        self._command = command
        self._learner = ActiveLearner(table, fit_probe, seed)
        self._nonce = secrets.token_urlsafe(16)
        self.token = secrets.token_urlsafe(24)
        self.app = self._build_app()

    def listening(self, port: int | socket.socket = 0) -> tuple[serving.BaseWSGIServer, str]:
        """A server that is ready to `serve_forever`, and the page's address. It takes over a reserved port."""
        # Its log of requests would bury the address, and repeat the token.
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        listener = reserve_port(port) if isinstance(port, int) else port
        with listener:
            number = listener.getsockname()[1]
            server = serving.make_server(_HOST, number, self.app, threaded=True, fd=listener.fileno())
        return server, f"http://{_HOST}:{number}/?token={self.token}"

    def summary(self, state: State | None = None) -> dict[str, Any]:
        """What the page shows in every view: the counts, the latest answers and the command to train with."""
        state = state or self._store.state()
        classes = state.notes.classes
        labels = self._learner.ids(state)
        counts = collections.Counter(classes[label] for label in labels[labels >= 0])
        skipped = [path for path in state.notes.skipped if path in self._learner.row_of and not state.labels.get(path)]
        return {
            "classes": [{"name": name, "count": counts[name]} for name in classes],
            "labelled": counts.total(),
            "total": len(labels),
            "skipped": len(skipped),
            "recent": [self._describe_image(state, row) for row in self._recent_rows(state, labels)],
            "undo": _describe_last_step(state.steps),
            "redo": _describe_last_step(state.undone),
            "table": str(self._store.path),
            "command": self._command(classes),
            "cautions": train_command.list_cautions(self._table, classes, labels),
        }

    def _build_app(self) -> flask.Flask:
        app = flask.Flask(__name__, static_folder=None, template_folder=_ASSETS)
        app.config["TRUSTED_HOSTS"] = [_HOST, "localhost"]
        app.before_request(self._check_token)
        app.after_request(self._add_headers)
        app.get("/")(self._get_page)
        app.get("/<name>")(_get_asset)
        app.get("/images/<int:row>")(self._get_image)
        app.get(f"/views/<any({', '.join(TABS)}):view>")(self._get_view)
        app.post("/<action>")(self._post_answer)
        for error_type in (InputError, OSError, pydantic.ValidationError, exceptions.HTTPException):
            app.register_error_handler(error_type, _describe_error)
        return app

    def _check_token(self) -> None:
        given = flask.request.args.get("token", "")
        if not secrets.compare_digest(given.encode(), self.token.encode()):
            flask.abort(403, "Open the address that the label command printed. It is new at each start.")

    def _add_headers(self, response: flask.Response) -> flask.Response:
        response.headers["Content-Security-Policy"] = (
            f"default-src 'self'; script-src 'self' 'nonce-{self._nonce}'; img-src 'self' data:; "
            "frame-ancestors 'none'; base-uri 'none'"
        )
        response.headers["Referrer-Policy"] = "no-referrer"
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    def _get_page(self) -> str:
        folder = Path(self._table.info.folder or "").resolve()
        title = folder.name.encode(errors="replace").decode()
        # An import map adds the token to the scripts' imports of one another.
        imports = {f"./{script.name}": f"./{script.name}?token={self.token}" for script in _ASSETS.glob("*.js")}
        return flask.render_template("page.html", title=title, token=self.token, nonce=self._nonce, imports=imports)

    def _get_image(self, row: int) -> flask.Response:
        """Encoded anew, so that the browser shows what the learner sees: upright, and in any format."""
        self._check_row(row)
        side = flask.request.args.get("side", _LARGEST_SIDE, int)
        side = min(max(side, _SMALLEST_SIDE), _LARGEST_SIDE)
        image = Image.fromarray(self._table.photo(row, side))
        image.thumbnail((side, side))
        encoded = io.BytesIO()
        image.save(encoded, "JPEG", quality=92)
        return flask.Response(encoded.getvalue(), 200, {"Cache-Control": "private, max-age=3600"}, "image/jpeg")

    def _get_view(self, view: str) -> dict[str, Any]:
        state = self._store.state()
        offer, progress = self._learner.advice(state, view, flask.request.args.get("name"))
        images = [self._describe_image(state, row, guess) for row, guess in zip(*offer, strict=True)]
        return {"summary": self.summary(state), "images": images, "progress": progress}

    def _post_answer(self, action: str) -> dict[str, Any]:
        answer = _Answer.model_validate(flask.request.get_json())
        images = self._paths(answer.images)
        seen = None
        if answer.classes is not None:
            seen = Seen(classes=answer.classes, labels=dict(zip(images, answer.labels, strict=False)))

        undone: Sequence[str] = ()
        match action:
            case "label":
                self._store.label(images, answer.name, self._paths(answer.rejected), seen)
            case "keep":
                self._store.keep(images, seen)
            case "skip":
                self._store.skip(images)
            case "unskip":
                self._store.unskip()
            case "undo":
                undone = self._store.undo(answer.step)
            case "redo":
                self._store.redo(answer.step)
            case "add":
                self._store.add(answer.name)
            case "remove":
                self._store.remove(answer.name)
            case "rename":
                self._store.rename(answer.names, seen)
            case _:
                flask.abort(404)

        state = self._store.state()
        undone_images = [self._describe_image(state, self._learner.row_of[path]) for path in undone]
        return {"summary": self.summary(state), "images": undone_images}

    def _recent_rows(self, state: State, labels: np.ndarray) -> list[int]:
        """The labelled images that were answered last, the latest first."""
        rows: list[int] = []
        for step in reversed(state.steps):
            for path in step.images:
                row = self._learner.row_of[path]
                if labels[row] >= 0 and row not in rows:
                    rows.append(row)
                if len(rows) == _RECENT_ANSWERS:
                    return rows
        return rows

    def _describe_image(self, state: State, row: int, guess: int = -1) -> dict[str, Any]:
        path = self._table.names[row]
        return {
            "id": row,
            "path": decode_file_names(path),
            "label": state.labels.get(path) or None,
            "guess": state.notes.classes[guess] if guess >= 0 else None,
            "heldOut": not self._table.learnable[row],
        }

    def _paths(self, rows: Iterable[int]) -> list[str]:
        paths = []
        for row in rows:
            self._check_row(row)
            paths.append(self._table.names[row])
        return paths

    def _check_row(self, row: int) -> None:
        if not 0 <= row < len(self._table.names):
            flask.abort(404, f"There is no image {row}.")


def _get_asset(name: str) -> flask.Response:
    media_type = _MEDIA_TYPES.get(Path(name).suffix)
    if media_type is None:
        flask.abort(404)
    return flask.send_from_directory(_ASSETS, name, mimetype=media_type)


def _describe_last_step(steps: Sequence[Step]) -> dict[str, int | str] | None:
    if not steps:
        return None
    return {"step": steps[-1].number, "text": steps[-1].text}


def _describe_error(error: Exception) -> tuple[dict[str, str | None], int]:
    if isinstance(error, exceptions.HTTPException):
        return {"problem": error.description}, error.code or 500
    if isinstance(error, OSError) and error.filename:
        return {"problem": f"{error.filename} cannot be used: {error.strerror}."}, 500
    if isinstance(error, OSError):
        return {"problem": str(error)}, 500
    return {"problem": str(error)}, 409 if isinstance(error, Outdated) else 400
