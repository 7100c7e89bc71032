"""The HTTP server of the review page. It reads and names no file outside the review."""

import logging
import mimetypes
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import msgspec
from flask import Flask, Response, abort, jsonify, request
from werkzeug.serving import BaseWSGIServer, make_server

from meercall import limits
from meercall.annotations.corrections_table import CorrectionChange
from meercall.annotations.export import ANNOTATION_WRITERS
from meercall.curation import media
from meercall.curation.edits import ReviewEdit
from meercall.curation.export import export_labels
from meercall.curation.session import ReviewSession
from meercall.errors import MeercallError
from meercall.span import Span

HOST = "127.0.0.1"
MAX_REQUEST_BYTES = 2**26
RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


type QuerySeconds = Annotated[float, msgspec.Meta(ge=0, le=1e8)]
type QueryFrequencyHz = Annotated[float, msgspec.Meta(ge=0, le=limits.MAX_SAMPLE_RATE_HZ)]
type QueryPixelCount = Annotated[int, msgspec.Meta(ge=16, le=4096)]


class SpanQuery(msgspec.Struct):
    """The query parameters of a request about a span of a recording."""

    file: str
    channel: int | None = None
    start_s: QuerySeconds | None = None
    end_s: QuerySeconds | None = None
    # For /spectrogram.
    low_hz: QueryFrequencyHz = 0
    high_hz: QueryFrequencyHz = 8000
    width: QueryPixelCount = 128
    height: QueryPixelCount = 96
    is_tile: bool = msgspec.field(default=False, name="tile")
    # For /audio.
    margin_s: Annotated[float, msgspec.Meta(ge=0, le=10)] = 0
    slowdown_factor: Annotated[float, msgspec.Meta(ge=0.01, le=100)] = msgspec.field(
        default=1, name="slowed"
    )
    # For /api/neighbour: 1 for the next call, or -1 for the previous call.
    step: int = 1


def create_app(session: ReviewSession) -> Flask:
    """Create the Flask application that serves the page and the HTTP API of `session`."""
    # The Windows registry may map these extensions to types that browsers refuse.
    mimetypes.add_type("text/javascript", ".js")
    mimetypes.add_type("text/css", ".css")
    app = Flask(__name__)
    app.config.update(MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES)
    _register_request_hooks(app)
    _register_item_routes(app, session)
    _register_recording_routes(app, session)
    return app


def _parse_json_body[T](expected_type: type[T]) -> T:
    return msgspec.convert(request.get_json(), expected_type)


def _register_request_hooks(app: Flask) -> None:
    """Register the same-origin check, the security headers and the error handler."""

    @app.before_request
    def reject_cross_site_request() -> None:
        """Protect against DNS rebinding and cross-site request forgery.

        Another site may link to the page at `/`, but may request nothing else.
        """
        expected_origin = f"http://{request.host}"
        is_local_host = request.host.partition(":")[0] in (HOST, "localhost")
        is_cross_origin = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
        if (
            not is_local_host
            or request.headers.get("Origin", expected_origin) != expected_origin
            or (is_cross_origin and request.path != "/")
        ):
            abort(403)

    @app.after_request
    def add_response_headers(response: Response) -> Response:
        response.headers.update(RESPONSE_HEADERS)
        return response

    @app.errorhandler(MeercallError)
    @app.errorhandler(OSError)
    @app.errorhandler(msgspec.ValidationError)
    def format_error_response(error: Exception) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 422


def _register_item_routes(app: Flask, session: ReviewSession) -> None:
    """Register the page, and the routes that list, edit, search and export items."""

    @app.get("/")
    def get_page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/api/summary")
    def get_summary() -> dict[str, Any]:
        return session.build_summary()

    @app.get("/api/proposed")
    def get_candidate_state() -> Response:
        return jsonify(session.get_candidate_state())

    @app.get("/api/selection")
    def select_item_ids() -> list[str]:
        return session.select_item_ids(request.args)

    @app.get("/api/map")
    def get_projection() -> dict[str, Any]:
        return session.compute_projection(request.args)

    @app.post("/api/calls")
    def find_items() -> list[dict[str, Any]]:
        item_ids = _parse_json_body(list[str])
        return session.serialise_items(session.review_index.find_items(item_ids))

    @app.post("/api/edit")
    def apply_edit() -> list[CorrectionChange]:
        return session.apply_edit(_parse_json_body(ReviewEdit))

    @app.post("/api/changes")
    def apply_changes() -> list[CorrectionChange]:
        """Apply row changes directly, which is how the page undoes and redoes an edit."""
        return session.corrections.apply(_parse_json_body(list[CorrectionChange]))

    @app.post("/api/similar")
    def search_similar_calls() -> dict[str, Any]:
        """Search with the `ids` and `spans` of an edit as the examples. Its action is ignored."""
        selection = _parse_json_body(ReviewEdit)
        return session.search_similar_calls(
            [*session.review_index.find_items(selection.ids), *selection.spans]
        )

    @app.post("/api/export")
    def export_annotations() -> list[str]:
        format_name = _parse_json_body(str)
        if format_name not in ANNOTATION_WRITERS:
            abort(404)
        return export_labels(session.review_index, format_name)


def _register_recording_routes(app: Flask, session: ReviewSession) -> None:
    """Register the routes that describe, draw and play recordings."""

    def parse_span_query() -> tuple[Span, SpanQuery]:
        """Parse the query parameters, and check that the file is part of the review."""
        query = msgspec.convert(request.args.to_dict(), SpanQuery, strict=False)
        file = session.review_index.require_file(query.file)
        return Span(file, query.channel, query.start_s, query.end_s), query

    @app.get("/api/recordings")
    def list_recordings() -> list[tuple[str, str]]:
        return session.list_recordings()

    @app.get("/api/recording")
    def describe_recording() -> dict[str, Any]:
        span, _ = parse_span_query()
        return session.describe_recording(span.file)

    @app.get("/api/stretch")
    def describe_interval() -> dict[str, Any]:
        span, _ = parse_span_query()
        return session.describe_interval(span)

    @app.get("/api/neighbour")
    def find_adjacent_item() -> list[dict[str, Any]]:
        span, query = parse_span_query()
        return session.find_adjacent_item(span, query.step)

    @app.get("/spectrogram")
    def get_spectrogram() -> Response:
        """Return one byte for each pixel, with the shape and the times in the `X-Layout` header."""
        span, query = parse_span_query()
        viewport = media.SpectrogramViewport(query.low_hz, query.high_hz, query.width, query.height)
        image = media.render_spectrogram(span, viewport, is_tile=query.is_tile)
        layout = *image.pixels.shape, *image.view_interval, *image.span_interval
        headers = {"X-Layout": " ".join(map(str, layout))}
        return Response(
            image.pixels.tobytes(), mimetype="application/octet-stream", headers=headers
        )

    @app.get("/audio")
    def get_audio() -> Response:
        span, query = parse_span_query()
        wav_bytes = media.render_audio(
            span, margin_s=query.margin_s, slowdown_factor=query.slowdown_factor
        )
        return Response(wav_bytes, mimetype="audio/wav")


@contextmanager
def open_server(session: ReviewSession, port: int) -> Iterator[BaseWSGIServer]:
    """Bind a server to the loopback address, and start candidate detection.

    Args:
        session: The review to serve.
        port: The TCP port, or 0 for any free port.

    Yields:
        The server, on which the caller calls `serve_forever`.

    Raises:
        MeercallError: `port` cannot be bound.
    """
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    try:
        server_socket = socket.create_server((HOST, port))
    except OSError as error:
        raise MeercallError(f"port {port} cannot be used: {error.strerror}") from None
    with server_socket:
        session.candidate_generator.start()
        yield make_server(HOST, port, create_app(session), threaded=True, fd=server_socket.fileno())
