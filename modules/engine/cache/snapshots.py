"""Copies of the recurrent state, at the lengths from which later prompts are likely to go on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...contracts.plan import SNAPSHOTS, STATE_SLOTS
from .blocks import BlockTable
from .storage import Storage


@dataclass(eq=False)
class Snapshot:
    ids: list[int]
    slot: int
    is_provisional: bool  # it is within a message that is still being typed

    def begins(self, ids: list[int]) -> bool:
        return ids[: len(self.ids)] == self.ids


class Snapshots:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._kept: list[Snapshot] = []  # oldest first

    def within(self, ids: list[int]) -> Iterator[Snapshot]:
        return (snapshot for snapshot in self._kept if snapshot.begins(ids))

    def restore(self, table: BlockTable) -> None:
        """Gives the table the state that follows its tokens."""
        snapshot = self._used(table.ids) if table.ids else None
        assert snapshot or not table.ids
        self._storage.copy_state(snapshot.slot if snapshot else None, table.state_slot)

    def take(self, table: BlockTable, chats: Sequence[BlockTable], is_provisional: bool) -> None:
        """Provisional ones make way first, and then those that none of `chats` begins with."""
        if known := self._used(table.ids):
            known.is_provisional &= is_provisional
            return

        def worth(snapshot: Snapshot) -> tuple[bool, bool]:
            return not snapshot.is_provisional, any(snapshot.begins(chat.ids) for chat in chats)

        if len(self._kept) < SNAPSHOTS:
            slot = STATE_SLOTS + len(self._kept)
        else:
            self._kept.remove(oldest := min(self._kept, key=worth))
            slot = oldest.slot
        self._storage.copy_state(table.state_slot, slot)
        self._kept.append(Snapshot(list(table.ids), slot, is_provisional))

    def clear(self) -> None:
        self._kept.clear()

    def _used(self, ids: list[int]) -> Snapshot | None:
        if snapshot := next((snapshot for snapshot in self._kept if snapshot.ids == ids), None):
            self._kept.remove(snapshot)
            self._kept.append(snapshot)
        return snapshot
