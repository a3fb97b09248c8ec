from typing import final

from typing_extensions import disjoint_base

@final
class Access: ...

@disjoint_base
class Step: ...
