"""Who takes part in a chat, and the words in which the model is told about them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ...config.chat_settings import STOCK_SYSTEM_PROMPT
from ...config.schema import Settings
from ...runtime.chat_format import Speakers
from ..characters import Character, Characters, macros
from ..records import Chat


@dataclass(frozen=True)
class PromptSections:
    """What the model is told apart from the chat itself and the lore."""

    instructions: str = ""
    character: str = ""
    persona: str = ""
    examples: Sequence[str] = ()
    note: str = ""
    closing: str = ""  # a card's post-history instructions


@dataclass(frozen=True)
class Participants:
    names: Speakers
    # Also where the character's file is gone, or was never imported.
    is_role_play: bool = False
    character: Character | None = None
    persona: str = ""
    seed: str = ""  # of the macros' random choices, which hold for the whole chat

    @classmethod
    def of(cls, chat: Chat | None, characters: Characters, settings: Settings) -> Participants:
        character = characters.get(chat.character_id) if chat and chat.character_id else None
        last_known = chat and (chat.character_nickname or chat.character_name)
        name = character.called if character else last_known or Speakers.assistant
        names = Speakers(settings.user_name.strip() or Speakers.user, name)
        is_role_play = bool(character) or name != Speakers.assistant
        return cls(names, is_role_play, character, settings.user_persona, chat.id if chat else "")

    def fill(self, text: str, original: str = "") -> str:
        return macros.fill(
            text,
            char=self.names.assistant,
            user=self.names.user,
            original=original,
            persona=self.persona,
            variables=self._variables,
            seed=self.seed,
        )

    def spoken(self, message: str) -> str:
        """Outside a role-play, `{{user}}` in a message is more likely a piece of code."""
        return self.fill(message) if self.is_role_play else message

    def sections(self, settings: Settings, note: str) -> PromptSections:
        character = self.character or Character(self.names.assistant)
        return PromptSections(
            instructions=self._instructions(settings, character).strip(),
            character=self._labelled(
                ("", character.description),
                ("{{char}}'s personality: ", character.personality),
                ("Scenario: ", character.scenario),
            ),
            persona=self._labelled(("About {{user}}: ", settings.user_persona)),
            examples=[
                self._labelled(("An example of how {{char}} talks:\n", block))
                for block in macros.example_blocks(character.example_dialogue)
            ],
            note=self._labelled(("", character.character_note), ("", note)),
            closing=self.fill(character.post_history_instructions).strip(),
        )

    @cached_property
    def _variables(self) -> dict[str, str]:
        character = self.character or Character("")
        return macros.variables_in(
            [character.system_prompt, character.description, character.personality, character.scenario]
        )

    def _instructions(self, settings: Settings, character: Character) -> str:
        if not self.is_role_play:
            return self.fill(settings.system_prompt)
        if character.system_prompt.strip():
            return self.fill(character.system_prompt, original=self.fill(settings.system_prompt))
        # Being told to be a helpful assistant takes a model out of its role; what the user wrote stays.
        own = "" if settings.system_prompt == STOCK_SYSTEM_PROMPT else settings.system_prompt
        return self._labelled(("", own), ("", settings.character_prompt))

    def _labelled(self, *parts: tuple[str, str]) -> str:
        return "\n\n".join(self.fill(label + text.strip()) for label, text in parts if text.strip())
