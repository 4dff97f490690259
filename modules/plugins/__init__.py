"""Extensions. What is named here is all that a script may import, and it imports it from `longtalk.plugins`."""

from ..contracts.errors import BadInput
from ..contracts.messages import Message
from ..conversation.characters import Character
from ..conversation.hooks import Moment, Said
from ..conversation.records import Chat, StoredMessage
from ..conversation.storage.erasure import Erased
from .host import Host

__all__ = ["BadInput", "Character", "Chat", "Erased", "Host", "Message", "Moment", "Said", "StoredMessage"]
