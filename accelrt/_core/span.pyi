from typing import final

# For Cython callers only.

@final
class Anchor: ...
