"""Serves the labelling page. Images are asked for by number, so no request ever names a file."""

import collections
import io
import logging
import os
import secrets
import socket
from collections.abc import Iterable
from typing import Any

import flask
import numpy as np
import pydantic
from PIL import Image
from werkzeug import exceptions, serving

from ivvae_tf.core.errors import InputError
from ivvae_tf.labelling import ending
from ivvae_tf.labelling.adviser import TABS, Adviser
from ivvae_tf.labelling.pool import Pool
from ivvae_tf.labelling.store import Outdated, Seen, State, Store

_HOST = "127.0.0.1"
_RECENT = 10
_SMALLEST_SIDE, _LARGEST_SIDE = 32, 2048
# Flask would ask the system, and the registry of Windows may call a script plain text, which browsers do not run.
_TYPES = {"page.js": "text/javascript", "page.css": "text/css"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class _Answer(pydantic.BaseModel, strict=True):
    """`classes` are those that were in view, and `labels` the ones that the `images` were shown with."""

    images: list[int] = []
    rejected: list[int] = []
    name: str = ""
    names: dict[str, str] = {}
    step: int = 0
    classes: list[str] | None = None
    labels: list[str] = []


def reserved(port: int = 0) -> socket.socket:
    """Takes that port at once, for `Page.listening`. Port 0 stands for any free one."""
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        raise InputError(
            f"The page cannot use port {port}: {os.strerror(error.errno or 0)}. "
            "Give another with --port, or leave that out for any free one."
        ) from error


class Page:
    """The Flask `app` for a pool's images and a store's labels. Every request needs the `token`."""

    def __init__(self, pool: Pool, store: Store, backbone: str = "auto", seed: int = 0) -> None:
        self._pool, self._store, self._backbone, self._adviser = pool, store, backbone, Adviser(pool, seed)
        self.token = secrets.token_urlsafe(24)
        self.app = app = flask.Flask(__name__, static_folder=None, template_folder="page")
        app.config["TRUSTED_HOSTS"] = [_HOST, "localhost"]
        app.before_request(self._check_token)
        app.after_request(_with_headers)
        app.get("/")(self._page)
        app.get("/<any('page.js', 'page.css'):name>")(_part)
        app.get("/images/<int:row>")(self._image)
        app.get(f"/views/<any({', '.join(TABS)}):view>")(self._view)
        app.post("/<any(label, keep, skip, unskip, undo, add, remove, rename):action>")(self._answer)
        for kind in (InputError, OSError, pydantic.ValidationError, exceptions.HTTPException):
            app.register_error_handler(kind, _problem)

    def listening(self, port: int | socket.socket = 0) -> tuple[serving.BaseWSGIServer, str]:
        """A server that is ready to `serve_forever`, and the page's address. It takes over a `reserved` port."""
        # Its log of requests would bury the address, and repeat the token.
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        with reserved(port) if isinstance(port, int) else port as taken:
            number = taken.getsockname()[1]
            server = serving.make_server(_HOST, number, self.app, threaded=True, fd=taken.fileno())
        return server, f"http://{_HOST}:{number}/?token={self.token}"

    def summary(self, state: State | None = None) -> dict[str, Any]:
        """What the page shows in every view: the counts, the latest answers and the command to train with."""
        state = state or self._store.state()
        labels, classes, row_of = self._adviser.ids(state), state.notes.classes, self._adviser.row_of
        counts = dict(zip(classes, np.bincount(labels[labels >= 0], minlength=len(classes)).tolist(), strict=True))
        answered = dict.fromkeys(row_of[path] for step in reversed(state.steps) for path in step.images)
        return {
            "classes": [{"name": name, "count": count} for name, count in counts.items()],
            "labelled": sum(counts.values()),
            "total": len(labels),
            "skipped": sum(path in row_of and not state.labels.get(path) for path in state.notes.skipped),
            "recent": [self._entry(state, row) for row in [row for row in answered if labels[row] >= 0][:_RECENT]],
            "undo": {"step": state.steps[-1].number, "text": state.steps[-1].text} if state.steps else None,
            "table": str(self._store.path),
            "command": ending.command(self._pool, [self._store.path], self._backbone, +collections.Counter(counts)),
            "cautions": ending.cautions(self._pool, classes, labels),
        }

    def _check_token(self) -> None:
        if not secrets.compare_digest(flask.request.args.get("token", "").encode(), self.token.encode()):
            flask.abort(403, "Open the address that the label command printed. It is new at each start.")

    def _page(self) -> str:
        title = self._pool.folder.resolve().name.encode(errors="replace").decode()
        return flask.render_template("page.html", title=title, token=self.token)

    def _image(self, row: int) -> flask.Response:
        """Encoded anew, so that the browser shows what the learner sees: upright, and in any format."""
        side = min(max(flask.request.args.get("side", _LARGEST_SIDE, int), _SMALLEST_SIDE), _LARGEST_SIDE)
        originals, place = self._pool.sources[self._checked(row)]
        image, encoded = Image.fromarray(originals.read(place, side // 2)), io.BytesIO()
        image.thumbnail((side, side))
        image.save(encoded, "JPEG", quality=92)
        return flask.Response(encoded.getvalue(), 200, {"Cache-Control": "private, max-age=3600"}, "image/jpeg")

    def _view(self, view: str) -> dict[str, Any]:
        state = self._store.state()
        offer, progress = self._adviser.advice(state, view, flask.request.args.get("name"))
        images = [self._entry(state, row, guess) for row, guess in zip(*offer, strict=True)]
        return {"summary": self.summary(state), "images": images, "progress": progress}

    def _answer(self, action: str) -> dict[str, Any]:
        answer, store = _Answer.model_validate(flask.request.get_json()), self._store
        images = self._paths(answer.images)
        labels = dict(zip(images, answer.labels, strict=False))
        seen = None if answer.classes is None else Seen(classes=answer.classes, labels=labels)
        undone = {
            "label": lambda: store.label(images, answer.name, self._paths(answer.rejected), seen),
            "keep": lambda: store.keep(images, seen),
            "skip": lambda: store.skip(images),
            "unskip": store.unskip,
            "undo": lambda: store.undo(answer.step),
            "add": lambda: store.add(answer.name),
            "remove": lambda: store.remove(answer.name),
            "rename": lambda: store.rename(answer.names, seen),
        }[action]()
        state = store.state()
        entries = [self._entry(state, self._adviser.row_of[path]) for path in undone or ()]
        return {"summary": self.summary(state), "images": entries}

    def _entry(self, state: State, row: int, guess: int = -1) -> dict[str, Any]:
        path = self._pool.paths[row]
        return {
            "id": row,
            "path": path,
            "label": state.labels.get(path) or None,
            "guess": state.notes.classes[guess] if guess >= 0 else None,
            "heldOut": not self._pool.learnable[row],
        }

    def _paths(self, rows: Iterable[int]) -> list[str]:
        return [self._pool.paths[self._checked(row)] for row in rows]

    def _checked(self, row: int) -> int:
        if not 0 <= row < len(self._pool.paths):
            flask.abort(404, f"There is no image {row}.")
        return row


def _part(name: str) -> flask.Response:
    return flask.send_from_directory("page", name, mimetype=_TYPES[name])


def _with_headers(response: flask.Response) -> flask.Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _problem(error: Exception) -> tuple[dict[str, Any], int]:
    if isinstance(error, exceptions.HTTPException):
        return {"problem": error.description}, error.code or 500
    return {"problem": str(error)}, 500 if isinstance(error, OSError) else 409 if isinstance(error, Outdated) else 400
