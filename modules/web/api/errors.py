"""Every failure in OpenAI's shape."""

from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from ...contracts.errors import BadInput, Busy, Cancelled, LongtalkError, NoModel, PromptTooLong, in_words


def describe_error(error: Exception) -> tuple[int, dict[str, Any]]:
    """The HTTP status and the body."""
    status, code, message, parameter = 500, None, str(error), None
    match error:
        case PromptTooLong():
            status, code = 400, "context_length_exceeded"
        case BadInput():
            status = 400
        case NoModel():
            status, code = 503, "model_not_loaded"
        case Busy():
            status, code = 429, "rate_limit_exceeded"
        case Cancelled():
            status, message = 409, "The request was stopped before it had an answer."
        case HTTPException(status_code=404, detail="Not Found"):
            status, message = 404, "Longtalk has no such route; docs/api.md lists those that it has."
        case HTTPException():
            status, message = error.status_code, error.detail
        case RequestValidationError():
            # Of a union's alternatives, the one that got furthest is the one that was meant.
            problem = max(error.errors(), key=lambda problem: len(problem["loc"]))
            parameter = next((part for part in problem["loc"][1:] if isinstance(part, str)), None)
            key_path = ".".join(str(part) for part in problem["loc"][1:] if "[" not in str(part))
            subject = key_path if parameter else "The request"
            status, message = 400, f"{subject}: {problem['msg'].removeprefix('Value error, ')}."
        case _:
            message = in_words(error)
    kind = "invalid_request_error" if status < 500 else "server_error"
    return status, {"error": {"message": message, "type": kind, "param": parameter, "code": code}}


def answer_errors(app: FastAPI) -> None:
    def answer(_: Request, error: Exception) -> JSONResponse:
        status, body = describe_error(error)
        # OpenAI's clients would send a request again that has just been stopped, or load a damaged model thrice.
        is_final = isinstance(error, Cancelled | NoModel)
        return JSONResponse(body, status, {"x-should-retry": "false"} if is_final else None)

    for kind in (LongtalkError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, answer)
