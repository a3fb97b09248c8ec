"""The one account of which files make a folder's checkpoint. A load reads by it, and a save replaces by it."""

import errno
import os
import re
from functools import cached_property
from pathlib import Path

from accelrt.errors import FormatError
from accelrt.safetensors._folder_save import live_tokens, require_writable
from accelrt.safetensors._format import HEADER_LIMIT, INDEX_FILE, LFS_POINTER, SINGLE_FILE
from accelrt.safetensors._index import beside, member, read_start, read_whole

_INDEX = re.compile(r".+\.safetensors\.(?:index|index\.(.+)|(.+)\.index)\.json")  # a group is the variant
_NUMBERED = re.compile(r"(.+-)(\d{5})(-of-(\d{5})(?:\..+)?\.safetensors)")
_SAVED_SHARD = re.compile(r"model-\d{5,}-of-\d{5,}(?:\.new-([0-9a-f]{8}))?\.safetensors")  # the group is a save's token
_CONFIG, _CONFIG_KEY = "config.json", "transformers_weights"


def listed(names: list[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


def shard_names(count: int, token: str | None = None) -> list[str]:
    """A save writes under names with its token, which no other checkpoint can have."""
    mark = f".new-{token}" if token else ""
    return [f"model-{number + 1:05}-of-{count:05}{mark}.safetensors" for number in range(count)]


def _token(name: str) -> str | None:
    return match[1] if (match := _SAVED_SHARD.fullmatch(name)) else None


def _snapshot(folder: Path) -> Path:
    """A model's folder in the hub's cache stands for its main revision."""
    snapshots, main = folder / "snapshots", folder / "refs" / "main"
    if not (snapshots.is_dir() and folder.resolve().name.startswith("models--")):
        return folder
    revisions = [read_whole(main).decode().strip()] if main.exists() else sorted(os.listdir(snapshots))
    if len(revisions) > 1:
        raise ValueError(f"path {folder} has the snapshots {listed(revisions)}: pass one of them")
    return snapshots.joinpath(*revisions)


def usual_names(variant: str | None = None) -> list[str]:
    """transformers prefers a single file to an index, and diffusers an index."""
    dotted = f".{variant}" if variant else ""
    return [
        f"model{dotted}.safetensors",
        f"model.safetensors.index{dotted}.json",
        f"diffusion_pytorch_model.safetensors.index{dotted}.json",
        f"diffusion_pytorch_model.safetensors{dotted}.index.json",
        f"diffusion_pytorch_model{dotted}.safetensors",
    ]


def _has_variant(name: str, variant: str) -> bool:
    return f".{variant}." in name or f".{variant}-" in name


def _refuse_shards(folder: Path, files: list[str]) -> None:
    """Without their index, shards may be a part of a model."""
    for name in files:
        if (match := _NUMBERED.fullmatch(name)) and int(match[4]) != 1:
            shards = [f"{match[1]}{number + 1:05}{match[3]}" for number in range(int(match[4]))]
            missing = ["their index (*.safetensors.index.json)", *sorted(set(shards) - set(files))]
            cause = f"the folder has shards such as {name}, but lacks {listed(missing)}"
            raise FileNotFoundError(errno.ENOENT, cause, str(folder))


def _other_names(folder: Path, names: list[str], variant: str | None) -> list[str]:
    indexes = {name: match[1] or match[2] for name in names if (match := _INDEX.fullmatch(name))}
    if found := [name for name, its_variant in indexes.items() if its_variant == variant]:
        return found
    files = [name for name in names if name.endswith(".safetensors") and not _token(name)]
    if variant:
        files = [name for name in files if _has_variant(name, variant)]
    else:
        files = [name for name in files if not any(_has_variant(name, other) for other in indexes.values())]
        files = [name for name in files if f"{name.rsplit('.', 2)[0]}.safetensors" not in set(files) - {name}]
    _refuse_shards(folder, files)
    return files if variant else files or list(indexes)


def _why_none(names: list[str], variant: str | None) -> str:
    if variant:
        present = listed([name for name in names if ".safetensors" in name]) or "no safetensors file"
        return f"the folder has no file or index of the variant {variant!r}: it has {present}"
    cause = "the folder has no safetensors file or index"
    if "model_index.json" in names:
        return f"{cause}: it is a diffusers pipeline, so pass the folder of one of its models"
    if pickles := [name for name in names if name.endswith((".bin", ".pt", ".pth", ".ckpt"))]:
        return f"{cause}: it has {listed(pickles)}, in torch's own format"
    if any(map(_token, names)):
        return f"{cause}: it has the shards of a save that has not finished"
    return cause


def _named_by_config(folder: Path, names: list[str]) -> Path | None:
    """The weights need no configuration, so one that cannot be read matters only if it might have chosen others."""
    content = None
    try:
        content = read_whole(folder / _CONFIG)
        name = member(content, folder / _CONFIG, _CONFIG_KEY)
    except (FileNotFoundError, IsADirectoryError):
        return None
    except (OSError, FormatError) as error:
        text = _CONFIG_KEY if content is None or content.startswith(LFS_POINTER) else content.decode("latin-1")
        if _CONFIG_KEY not in (text := text.replace("\0", "")):
            return None
        weights = [n for n in names if _INDEX.fullmatch(n) or (n.endswith(".safetensors") and "-of-" not in n)]
        choices = re.findall(_CONFIG_KEY + r"""["']?\s*:\s*["']([^"']+)["']""", text) or weights
        if set(choices) <= {*([name for name in usual_names() if name in names] or weights)[:1]}:
            return None
        if isinstance(error, OSError):
            raise
        raise FormatError(
            f"{error}, and its {_CONFIG_KEY} may choose the weights: mend it, or pass their file"
        ) from None
    return beside(folder / _CONFIG, name) if isinstance(name, str) else None


def _choose(folder: Path, names: list[str], variant: str | None) -> Path:
    if not variant and _CONFIG in names and (named := _named_by_config(folder, names)):
        return named
    found = [name for name in usual_names(variant) if name in names][:1] or _other_names(folder, names, variant)
    if not found:
        raise FileNotFoundError(errno.ENOENT, _why_none(names, variant), str(folder))
    if len(found) > 1:
        raise ValueError(f"path {folder} has {listed(found)}: pass one of them, or a list of them, or variant=")
    return folder / found[0]


def _visible_names(folder: Path) -> list[str]:
    return sorted(name for name in os.listdir(folder) if not name.startswith("."))


def main_file(folder: Path, variant: str | None) -> Path:
    """The file or the index that transformers or diffusers would load."""
    folder = _snapshot(folder)
    found = _choose(folder, _visible_names(folder), variant)
    return main_file(found, None) if found.is_dir() else found


class Account:
    """What a save finds in a folder: the checkpoint that it replaces, those that it must keep, and leftovers."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.names = folder, _visible_names(folder)
        # In this order, a shard whose marker is not seen is dead, or is in an index that is read afterwards.
        self._live_tokens = live_tokens(folder) if any(map(_token, self.names)) else set()

    def _named_by(self, index: str) -> set[str] | None:
        """The files of this folder that it leads to; or None, if it cannot be read."""
        try:
            weight_map = member(read_whole(self.folder / index), self.folder / index, "weight_map")
        except (FileNotFoundError, IsADirectoryError, FormatError, PermissionError):
            return None if (self.folder / index).is_file() else set()
        paths = {self.folder / name for name in weight_map.values()} if isinstance(weight_map, dict) else set()
        if index != INDEX_FILE:
            paths |= {Path(os.path.realpath(path)) for path in paths if os.path.islink(path)}
        folders = {
            parent: os.path.isdir(parent) and self.folder.samefile(parent) for parent in {p.parent for p in paths}
        }
        return {path.name for path in paths if folders[path.parent]}

    def _is_other_index(self, name: str) -> bool:
        path = self.folder / name
        if ".json" not in name or not path.is_file() or INDEX_FILE in (name, path.is_symlink() and os.readlink(path)):
            return False
        if "index" in name and ".safetensors" in name:
            return True
        is_readable = os.access(path, os.R_OK) and path.stat().st_size <= HEADER_LIMIT
        return is_readable and b'"weight_map"' in read_start(path, 1 << 16)

    @cached_property
    def _ours(self) -> set[str] | None:
        return self._named_by(INDEX_FILE)

    @cached_property
    def _others(self) -> dict[str, set[str] | None]:
        return {name: self._named_by(name) for name in self.names if self._is_other_index(name)}

    def is_kept(self, name: str) -> bool:
        """Whether another index names it. One that cannot be read may name any shard that is not plainly ours."""
        return any(
            name not in (self._ours or ()) if files is None else name in files for files in self._others.values()
        )

    def require_replaceable(self, main: str) -> None:
        """Refuse a save after which the folder would not load `main`, or another checkpoint would be broken."""
        if (snapshot := _snapshot(self.folder)) != self.folder:
            raise ValueError(f"path {self.folder} is the hub's cache, and loads {snapshot}: save to another folder")
        loaded = _choose(self.folder, sorted({*self.names} - {SINGLE_FILE, INDEX_FILE} | {main}), None)
        if loaded != self.folder / main:
            raise ValueError(
                f"{self.folder / _CONFIG} has {_CONFIG_KEY}, so the folder would still load {loaded.name}, and not "
                f"{main}: remove that key, or save to another folder"
            )
        for index, files in self._others.items() if SINGLE_FILE in self.names else ():
            if SINGLE_FILE in (files or ()) and self._ours != files:
                raise ValueError(f"{self.folder / index} needs {SINGLE_FILE}, which a save would replace or remove")
        require_writable([*self._own_files(), self.folder / INDEX_FILE])

    def _own_files(self) -> list[Path]:
        return [self.folder / name for name in self.names if name == SINGLE_FILE or name in (self._ours or ())]

    def weights(self) -> list[Path]:
        """The files with the tensors of the checkpoint that a save replaces, or that the new one will outrank."""
        if own := self._own_files():
            return own
        try:
            main = _choose(self.folder, self.names, None).name
        except (OSError, ValueError):
            return []
        return [self.folder / name for name in (self._named_by(main) or () if _INDEX.fullmatch(main) else [main])]

    def _strays(self) -> list[str]:
        """Shards that a save may have written, and that no index names and no live saver owns."""
        shards = [name for name in self.names if _SAVED_SHARD.fullmatch(name) and name not in (self._ours or ())]
        return [name for name in shards if _token(name) not in self._live_tokens and not self.is_kept(name)]

    def abandoned(self) -> list[Path]:
        """The shards of dead savers. Their names are never used again, so they can go at any time."""
        strays = self._strays() if any(map(_token, self.names)) else []
        return [self.folder / name for name in strays if _token(name) and self._ours is not None]

    def outdated(self) -> list[Path]:
        """Other shards that can go before a save. With no checkpoint beside them, they may be the only one."""
        has_checkpoint = self._ours is not None and (SINGLE_FILE in self.names or INDEX_FILE in self.names)
        return [self.folder / name for name in self._strays() if has_checkpoint and not _token(name)]

    def obsolete(self) -> list[Path]:
        """The shards that go once a save has its own checkpoint in place."""
        shards = [name for name in (self._ours or set()) - {SINGLE_FILE} if name.endswith(".safetensors")]
        return [self.folder / name for name in (*self._strays(), *(n for n in shards if not self.is_kept(n)))]

    def may_show(self, shards: list[str]) -> bool:
        """Whether shards can take these names before their index is there, and change nothing of what loads."""
        has_main = any(name in self.names for name in usual_names())
        has_others = any(".safetensors" in name and not _token(name) for name in self.names)
        return not {*shards} & {*self.names, *(self._ours or ())} and (has_main or not has_others)
