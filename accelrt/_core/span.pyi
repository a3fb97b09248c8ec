from typing import final

@final
class Anchor: ...
