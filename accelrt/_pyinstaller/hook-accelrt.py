"""PyInstaller cannot see what a compiled module imports, nor the files that accelrt opens by path."""

from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files

import accelrt
from accelrt._pyinstaller import IMPORTS_OF_COMPILED_MODULES

_PACKAGE = Path(accelrt.__file__).parent
_SIMULATOR = _PACKAGE / "testing" / "lib"
_FOR_OTHER_TOOLS = ("accelrt.vllm", "accelrt.testing.plugin", "accelrt._pyinstaller", "accelrt.__main__")

_files = [file for file in _PACKAGE.rglob("*") if file.suffix in (".py", ".so") and file.parent != _SIMULATOR]
_modules = [".".join(("accelrt", *file.relative_to(_PACKAGE).parts[:-1], file.name.split(".")[0])) for file in _files]

hiddenimports = [name.removesuffix(".__init__") for name in _modules if not name.startswith(_FOR_OTHER_TOOLS)]
hiddenimports += IMPORTS_OF_COMPILED_MODULES
excludedimports = ["matplotlib", "safetensors", "torch"]  # a program that imports them itself still gets them
binaries = [(str(file), "accelrt/testing/lib") for file in _SIMULATOR.glob("*.so")]
datas = collect_data_files("accelrt", includes=["include/**/*.h", "testing/device/*.h"])
