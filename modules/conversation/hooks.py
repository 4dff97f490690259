"""Where extensions have a say in a reply. These classes change nothing; `plugins` overrides them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from ..config.schema import Settings
from ..contracts.generation import AdjustLogits
from ..contracts.messages import Message, Role
from ..runtime.chat_format import Speakers

Said = tuple[Role, str]


@dataclass(frozen=True)
class HookContext:
    """What hooks are told of a reply, and may change."""

    settings: Settings
    is_chat: bool = False  # otherwise free text is continued
    names: Speakers = field(default_factory=Speakers)
    system_text: str = ""  # the instructions and the character
    history: Sequence[Message] = ()  # the latest part, without the message that is being answered
    chat_id: str = ""
    character_id: str = ""


@dataclass(frozen=True)
class Moment:
    """A message that is about to be answered."""

    question: str
    chat_id: str | None  # None in a request to the API
    # The messages that have left the model's view, oldest first, as they are stored.
    forgotten: Callable[[], Sequence[Said]]
    # Who said one of them, and its text as the model would read it.
    as_read: Callable[[Said], tuple[str, str]]


@dataclass(frozen=True)
class ContextSource:
    """Adds passages beside the newest message, within its `share` of the budget."""

    heading: str
    share: float
    find: Callable[[Moment], Sequence[str]]  # the best first
    # Told of a message that is still being typed.
    prepare: Callable[[Moment], object] = lambda moment: None


# (the context, the question) -> the text of the prompt that Longtalk would build
DefaultPrompt = Callable[[HookContext, str], str]


class ReplyHooks:
    """One reply. Its methods are called in the order in which they stand."""

    def __init__(self, context: HookContext) -> None:
        self.context = context

    def modify_input(self, text: str) -> tuple[str, str]:
        """The user's text as it is to be shown, and as the model is to read it."""
        return text, text

    def custom_prompt(self, question: str, default: DefaultPrompt, beginning: str) -> str | None:
        """A whole prompt in place of our own. The reply goes on from `beginning`."""
        return None

    def reply_prefix(self) -> str:
        """Words that the model is to take for the start of its reply. Nobody else sees them."""
        return ""

    def custom_reply(self, prompt: Callable[[], str], stop_strings: Sequence[str]) -> Iterator[str] | None:
        """A reply in place of the model's: all of its text so far, again and again."""
        return None

    def logits_adjuster(self, prompt: Sequence[int], text: Callable[[], str]) -> AdjustLogits | None:
        return None

    def modify_output(self, reply: str) -> str:
        """The finished reply as it is to be shown."""
        return reply


class Hooks:
    @property
    def shape_prompts(self) -> bool:
        """Whether a prompt cannot be known until it is asked for."""
        return False

    @property
    def rewrite_replies(self) -> bool:
        """Whether text that was streamed may still be replaced."""
        return False

    @property
    def steer_replies(self) -> bool:
        """Whether an extension has a hand in the writing itself. Such scripts count on one reply at a time."""
        return False

    @property
    def sources(self) -> Sequence[ContextSource]:
        return ()

    def begin(self, context: HookContext) -> ReplyHooks:
        """The hooks of one reply, whose `context` may differ from the one passed in."""
        return ReplyHooks(context)

    def outside_a_reply(self, context: HookContext) -> ReplyHooks:
        """For a greeting or an edit, of which only `modify_input` or `modify_output` is asked."""
        return ReplyHooks(context)
