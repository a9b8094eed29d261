"""What CREATE and ALTER WAREHOUSE can set, and the credits per hour that follow from it."""

from __future__ import annotations

from dataclasses import dataclass

SIZES = ("X-Small", "Small", "Medium", "Large", "X-Large", *(f"{n}X-Large" for n in range(2, 7)))
GEN2_FACTOR = 1.35  # on AWS, where the sandbox says it runs
INTERACTIVE_FACTOR = 0.6
SNOWPARK_FACTORS = {
    "MEMORY_1X": 1.0,
    "MEMORY_1X_X86": 1.1,
    "MEMORY_16X": 1.5,
    "MEMORY_16X_X86": 1.5625,
    "MEMORY_64X": 1.875,
    "MEMORY_64X_X86": 2.0,
}


@dataclass(frozen=True)
class Settings:
    size: str = "X-Small"
    type: str = "STANDARD"
    generation: str = "2"
    memory: str = "MEMORY_16X"
    min_cluster_count: int = 1
    max_cluster_count: int = 1
    scaling_policy: str = "STANDARD"
    max_concurrency_level: int = 8
    auto_suspend: int | None = 600
    auto_resume: bool = True
    enable_query_acceleration: bool = False
    query_acceleration_max_scale_factor: int = 8
    statement_timeout_in_seconds: int | None = None
    statement_queued_timeout_in_seconds: int | None = None
    comment: str = ""
    resource_monitor: str | None = None
    max_query_performance_level: str = "X-Large"

    @property
    def adaptive(self) -> bool:
        return self.type == "ADAPTIVE"

    @property
    def hardware(self) -> tuple[str, float]:
        """The kind of compute and its price factor. Changing it replaces the servers."""
        factors = {
            "STANDARD": GEN2_FACTOR if self.generation == "2" else 1.0,
            "SNOWPARK-OPTIMIZED": SNOWPARK_FACTORS[self.memory],
            "INTERACTIVE": INTERACTIVE_FACTOR,
            "ADAPTIVE": 0.0,
        }
        return self.type, factors[self.type]

    @property
    def rate(self) -> float:
        """Credits per hour for one cluster."""
        return 2 ** SIZES.index(self.size) * self.hardware[1]

    @property
    def minimum(self) -> float:
        """The seconds billed for each start, however short."""
        return {"INTERACTIVE": 3600.0, "ADAPTIVE": 0.0}.get(self.type, 60.0)


@dataclass(frozen=True)
class Timing:
    """When things happen to the account's warehouses. The suspend check ticks from ``origin`` on."""

    origin: float = 0.0
    suspend_check: float = 30.0
    scale_in: float = 120.0
    #: Seconds that a resume takes. They are not billed.
    resume: float = 0.0
    #: Whether ``resumed_on`` is stamped when a resume starts, and not when it ends.
    stamps_first: bool = False
    #: Seconds for which SHOW still counts a statement that has ended.
    count_lag: float = 0.0
    #: Which suspends move ``updated_on``: never, manual or any.
    suspend_stamps: str = "never"
