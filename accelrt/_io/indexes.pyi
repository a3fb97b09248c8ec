from typing import final

@final
class Numbers: ...

@final
class PageList: ...
