from typing import final

@final
class Waits: ...
