from enum import Enum, IntFlag


class State(Enum):
    """How far the driver got."""

    LOADED = "loaded"
    LOAD_FAILED = "load failed"
    INIT_FAILED = "init failed"


class ContextFlags(IntFlag):
    """The `CU_CTX_` flags of a private context."""

    SCHED_AUTO = 0
    SCHED_SPIN = 1
    SCHED_YIELD = 2
    SCHED_BLOCKING_SYNC = 4
    MAP_HOST = 8
    LMEM_RESIZE_TO_MAX = 16
