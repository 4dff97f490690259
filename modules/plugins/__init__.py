"""Extensions. What is named here is all that a script may import, and it imports it from `longtalk.plugins`."""

from ..contracts.errors import BadInput
from ..conversation.characters import Character
from ..conversation.records import Chat, StoredMessage
from .host import Host

__all__ = ["BadInput", "Character", "Chat", "Host", "StoredMessage"]
