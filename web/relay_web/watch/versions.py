"""ETags, which spare the server a page that an open tab already has."""

from flask import Response, abort, make_response, request


def unless_known(version: str) -> str:
    """Return the version, or abort with 304 if the reader has it."""
    if request.if_none_match.contains_weak(version):
        abort(response("", version, 304))
    return version


def response(page: str, version: str, status: int = 200) -> Response:
    made = make_response(page, status)
    made.set_etag(version, weak=True)
    return made
