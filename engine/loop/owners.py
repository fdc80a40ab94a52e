"""Accounts for the owners of requests: what each holds of the KV pool, and how much device time it had."""

from dataclasses import dataclass

_AHEAD_STEPS = 4  # an owner that has had this many prefill steps' time more than the others is ahead
_MOST_STEPS = 8  # a lead beyond this many is forgiven, since no one else wanted that time
_MOST_OWNERS = 1024  # above this, the accounts of idle owners are dropped
_DECAY = 0.9  # of the remembered length of a prefill step, at each new one


@dataclass(eq=False)
class Owner:
    """The account of one `Request.owner`."""

    seconds: float = 0.0  # the device time that it has been charged
    pages: int = 0  # reserved now, as are the rows
    rows: int = 0
    running: int = 0  # its admitted sequences
    sequences: int = 0  # those, and the waiting ones


class Owners:
    """Keeps the accounts, and a fair clock: the `seconds` of the owner whose prefill was served last."""

    def __init__(self) -> None:
        self._by_name: dict[str, Owner] = {}
        self._clock = 0.0
        self._step_seconds = 0.0  # of a long recent step that prefilled

    def named(self, name: str) -> Owner:
        if (owner := self._by_name.get(name)) is None:
            if len(self._by_name) >= _MOST_OWNERS:
                self._by_name = {key: kept for key, kept in self._by_name.items() if kept.sequences}
            owner = self._by_name[name] = Owner(self._clock)
        return owner

    def serve(self, owner: Owner) -> None:
        """Notes that the owner's prefill enters a step. Time that it spent idle is not saved up."""
        owner.seconds = self._clock = max(self.rank(owner), self._clock)

    def observe_prefill(self, seconds: float) -> None:
        """Takes the length of a step that prefilled, which is the unit in which leads are measured."""
        self._step_seconds = max(seconds, _DECAY * self._step_seconds)

    def rank(self, owner: Owner | None) -> float:
        """Returns an owner's place in line. The lowest goes first."""
        return min(owner.seconds, self._clock + _MOST_STEPS * self._step_seconds) if owner else self._clock

    def is_ahead(self, owner: Owner | None) -> bool:
        """Whether the owner has had clearly more device time than those that are being served."""
        return owner is not None and owner.seconds > self._clock + _AHEAD_STEPS * self._step_seconds
