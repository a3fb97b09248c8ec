from typing import final

@final
class Awaited: ...
