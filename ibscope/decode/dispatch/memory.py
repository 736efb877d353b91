"""What is known of each connection's protocol, and the journal from which a batch can be decoded again."""

import pickle
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from ibscope import limits


@dataclass(slots=True)
class Channel:
    """The state of the messages that go to one QP, or one way along a TCP stream."""

    protocol: int = 0
    from_client: bool | None = None
    trust: int = 0  # a point for the set-up, one for its private data, and one for each sound message
    failures: int = 0  # in a row
    tries: int = limits.PROTOCOL_TRIES
    is_forced: bool = False
    own: dict[Any, Any] = field(default_factory=dict)
    held: dict[int, bytes] = field(default_factory=dict)  # messages begun, by where their next part belongs

    @property
    def is_ruled_out(self) -> bool:
        return not self.protocol and self.tries <= 0


class Memory:
    """Channels, and what hosts share, by key. A journal has each as it was before the batch first used it.

    Channels that are ruled out stay out of it, so that ordinary traffic leaves it empty.
    """

    def __init__(self, keeps_journal: bool, journal: bytes | None) -> None:
        self.is_replay = journal is not None
        self._entries: dict[Any, Any] = {}
        self._journal: dict[Any, bytes | None] | None = {} if keeps_journal else None
        self._room = limits.UNKNOWN_CHANNELS
        for key, saved in pickle.loads(journal).items() if journal else ():
            self._entries[key] = saved and pickle.loads(saved)

    def channel(self, key: bytes) -> Channel | None:
        """Returns the channel with this key, or None if it is new."""
        found: Channel | None = self._entries.get(key)
        if self._journal is not None and key not in self._journal and not (found and found.is_ruled_out):
            self._journal[key] = None if found is None else pickle.dumps(found)
        return Channel(tries=0) if self.is_replay and key not in self._entries else found

    def put(self, key: bytes, channel: Channel) -> None:
        self._entries[key] = channel
        if len(self._entries) > self._room and not self.is_replay:
            self._forget_unknown()

    def reset(self, key: bytes) -> bool:
        """Forgets a channel whose QP number is used again.

        Returns whether the fast path may know the old one.
        """
        old: Channel | None = self._entries.get(key)
        if self.is_replay or old:
            self._entries[key] = None
        return bool(old and (old.is_ruled_out or old.own))

    def _forget_unknown(self) -> None:
        unknown = [
            key for key, each in self._entries.items() if type(key) is bytes and not (each and each.protocol)
        ]
        for key in islice(unknown, max(len(unknown) - limits.UNKNOWN_CHANNELS // 2, 0)):
            del self._entries[key]
        self._room = len(self._entries) + limits.UNKNOWN_CHANNELS // 2

    def shared(self, key: tuple[Any, ...]) -> dict[Any, Any]:
        found: dict[Any, Any] | None = self._entries.get(key)
        if self._journal is not None and key not in self._journal:
            self._journal[key] = None if found is None else pickle.dumps(found)
        if found is None:
            found = self._entries[key] = {}
        return found

    def take_journal(self) -> bytes:
        if not self._journal:
            return b""
        journal, self._journal = self._journal, {}
        return pickle.dumps(journal)
