"""What the network does to a worker's calls: any can be slow, silent, throttled or lost, before or after its effect."""

from collections import Counter
from typing import NamedTuple

CALLS = (
    "statement",
    "set-up",
    "login",
    "account",
    "warehouses",
    "explain",
    "status",
    "locks",
    "cancel",
    "ledger",
)
"""The kinds of call. A set-up is a statement that the gate adds to the task's session."""

FAULTS = ("slow", "silent", "throttled", "lost")

HANGS_FOR = 20_000
"""A silent call of the gate's own lasts this long, so a task that waits for one is seen to hang."""


class NetworkError(ConnectionError):
    """The driver has given up."""


class Fault(NamedTuple):
    kind: str
    seconds: float
    is_after: bool
    """Whether the call has taken effect when the fault begins."""


class Spell(NamedTuple):
    """For a while, every call of some kinds meets the same fault."""

    calls: tuple
    fault: str
    start: float
    end: float
    slow_by: float = 1.1


class Network:
    def __init__(self, world, rnd, rate=0.0, spells=()):
        self._world, self._random, self.rate, self.spells = world, rnd, rate, list(spells)
        self.seen = Counter()

    @classmethod
    def drawn(cls, world, rnd):
        spells = []
        for _ in range(rnd.randint(0, 2)):
            calls = rnd.choice([CALLS, CALLS[:-1], ("warehouses",), *((call,) for call in CALLS)])
            start = world.now + rnd.uniform(0, 100)
            end = start + rnd.choice([5, 40, 300])
            spells.append(Spell(calls, rnd.choice(FAULTS), start, end, rnd.choice([1.1, 3, 8])))
        return cls(world, rnd, rnd.choice([0, 0.02, 0.08]) if spells else 0.05, spells)

    def fault(self, call):
        now, rnd = self._world.now, self._random
        if spell := next((s for s in self.spells if call in s.calls and s.start <= now < s.end), None):
            kind, seconds = spell.fault, spell.slow_by if spell.fault == "slow" else spell.end - now
        elif self.rate and rnd.random() < self.rate:
            kind, seconds = rnd.choice(FAULTS), rnd.choice([1.1, 5, 25])
        else:
            return None
        is_after = kind != "throttled" and rnd.random() < 0.5
        self.seen[f"{call} {kind}"] += 1
        self.seen[f"{kind} {'after' if is_after else 'before'}"] += 1
        return Fault(kind, {"silent": HANGS_FOR, "lost": 0}.get(kind, seconds), is_after)
