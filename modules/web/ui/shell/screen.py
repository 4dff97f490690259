"""What stands around every tab: the model's badge, the theme, and what is wrong with Longtalk as a whole."""

from typing import Any

from ..live.screen import Screen, command


class ShellScreen(Screen):
    name = "shell"

    def changes(self) -> dict[str, Any]:
        services, store = self._services, self._services.chats.store
        theme = services.settings.current.theme  # reading it also brings the settings' problem up to date
        problems = [*filter(None, [store.problem, services.settings.problem])]
        slots: dict[str, dict[str, Any]] = {
            "badge": {"status": services.models.status},
            "problems": {"problems": problems, "of_extensions": services.extensions.problems, "notice": store.notice},
        }
        return {"theme": theme, "slots": self._slots.changes(slots)}

    @command
    def dismiss_notice(self) -> None:
        self._services.chats.store.dismiss_notice()

    @command
    def dismiss_extensions(self) -> None:
        self._services.extensions.dismiss_problems()
