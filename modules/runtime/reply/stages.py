"""The stages of a reply: reasoning up to its limit, and then an answer, which may be held to a form."""

import logging
import time
from collections.abc import Iterator

from ...contracts.generation import Cancel, FinishReason, Generate
from ..chat_format import ChatFormat
from .constraints import Constraint
from .events import ReplyEvent
from .plan import ReplyPlan
from .writer import Over, Stage, Writer

log = logging.getLogger(__name__)


def write_reply(
    generate: Generate,
    chat_format: ChatFormat,
    plan: ReplyPlan,
    cancel: Cancel,
    constraint: Constraint | None = None,
    *,
    is_logged: bool = True,
) -> Iterator[ReplyEvent]:
    """Yield the reply's parts, then one Finished."""
    writer, started = Writer(generate, chat_format, plan, cancel), time.perf_counter()
    reason: FinishReason = "stop"
    try:
        yield from _constrained(writer, constraint) if constraint else _free(writer)
    except Over as over:
        reason = over.reason
    except Exception:
        yield from writer.close()
        raise
    yield from writer.close()

    finished, seconds = writer.finished(reason), time.perf_counter() - started
    tokens = finished.new_tokens
    log.log(
        logging.INFO if is_logged else logging.NOTSET,
        "Output generated in %.2f seconds (%.2f tokens/s, %d tokens, context %d, seed %d)",
        *(seconds, tokens / max(seconds, 1e-6), tokens, finished.prompt_tokens, plan.request.seed),
    )
    yield finished


def _free(writer: Writer) -> Stage[None]:
    yield from writer.sample()
    if writer.is_at_reasoning_limit:
        yield from writer.close_reasoning()
        yield from writer.force(writer.plan.rules.family.reasoning.before_answer)
        yield from writer.sample()


def _constrained(writer: Writer, constraint: Constraint) -> Stage[None]:
    plan = writer.plan
    writer.start_parser(plan.state, only_reasoning=True)
    if plan.budget.reasoning and plan.state != "text" and (plan.expects_reasoning or writer.parser.is_reasoning):
        yield from writer.sample()
    yield from writer.close_reasoning()
    yield from constraint.write(writer)
