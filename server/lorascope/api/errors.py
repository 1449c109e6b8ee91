"""The one table from errors to HTTP statuses, in OpenAI's shape."""

from typing import Any

from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from lorascope import errors

# The SDK retries 409 and every 5xx, so "unsupported" and "conflict" are 400.
STATUSES: dict[type[Exception], tuple[int, str | None]] = {
    errors.RequestError: (400, None),
    errors.UnsupportedError: (400, "unsupported_parameter"),
    errors.ContextLengthError: (400, "context_length_exceeded"),
    errors.ImageError: (400, "invalid_image"),
    errors.ImageUrlError: (400, "invalid_image_url"),
    errors.ImageEncodingError: (400, "invalid_base64_image"),
    errors.ImageTooLargeError: (400, "image_too_large"),
    errors.ImageDownloadError: (400, "failed_to_download_image"),
    errors.AdapterRefusedError: (400, "adapter_refused"),
    errors.ForbiddenError: (403, "forbidden"),
    errors.ModelNotFoundError: (404, "model_not_found"),
    errors.BodyTooLargeError: (413, "request_too_large"),
    errors.OverloadedError: (429, "rate_limit_exceeded"),
    errors.EngineError: (503, "engine_unavailable"),
}
UNEXPECTED = "The server failed on this request; its log has the cause."


def describe(error: Exception) -> tuple[int, dict[str, Any]]:
    known = next((STATUSES[kind] for kind in type(error).__mro__ if kind in STATUSES), None)
    status, code = known or (500, None)
    message = str(error) if known else UNEXPECTED
    if isinstance(error, HTTPException):
        status, message = error.status_code, f"{error.detail}: check the method and the path."
    body = {
        "message": message.encode(errors="replace").decode(),  # File names need not be UTF-8.
        "type": "invalid_request_error" if status < 500 else "server_error",
        "param": getattr(error, "param", None),
        "code": code,
    }
    return status, {"error": body}


async def error_response(request: Request, error: Exception) -> JSONResponse:
    status, body = describe(error)
    return JSONResponse(body, status, getattr(error, "headers", None))
