"""Failures that a user can act on. Each message names the cause and the remedy."""

import logging

log = logging.getLogger(__name__)


class LongtalkError(Exception):
    """The message is shown to the user as it stands."""


class BadInput(LongtalkError):
    """A value, name or request that cannot be used."""


class PromptTooLong(BadInput):
    """The part of a prompt that must stay is larger than the limit."""


class TemplateRefused(BadInput):
    """The model's chat template raised an error for these messages."""


class BadModel(LongtalkError):
    """A model or an adapter that cannot be found, read or run."""


class NoModel(LongtalkError):
    """No model is loaded, or it went away during the request."""


class Busy(LongtalkError):
    """Too many requests are waiting for the model."""


class StorageError(LongtalkError):
    """The user's files cannot be read or written."""


class Cancelled(LongtalkError):
    """The user ended a download or a load before it was done."""


class WorkerFault(BadModel):
    """The worker crashed, hung or can no longer be trusted, and is ended."""

    # The fingerprints of the requests that it was working on.
    suspects: frozenset[int] = frozenset()


class OutOfMemory(WorkerFault):
    on_gpu = False


class GpuOutOfMemory(OutOfMemory):
    on_gpu = True


def in_words(error: Exception) -> str:
    """For the user. A fault that nobody foresaw is logged with its traceback."""
    if isinstance(error, LongtalkError):
        return str(error)
    log.error("Longtalk has met a fault of its own.", exc_info=error)
    return f"Longtalk has met a fault of its own ({repr(error)[:200]}); try again. The log has the details."
