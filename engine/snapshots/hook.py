"""Runs in the job's own Python, and has it load the snapshot's source under the real file names.

A copy of this file is on the job's `PYTHONPATH`. It must work from Python 3.8 on. It imports
nothing that Python has not loaded by itself, since that would hide a module of the user's with
the same name.
"""

from __future__ import annotations

import _imp
import _io
import _thread
import io
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType, TracebackType
    from typing import Any

_core: Any = sys.modules["_frozen_importlib"]
_imports: Any = sys.modules["_frozen_importlib_external"]
_open_code = _io.open_code
_get_code = _imports.SourceFileLoader.get_code
_LOADERS = _imports._get_supported_file_loaders()
# In the hook's folder:
_WRITTEN = "written"  # an empty folder for each source the job wrote
_NOTES = "notes"  # what the job did, for the supervisor
_OUTPUTS = "outputs"  # notes of what any point of its sweep wrote
_MOST_OUTPUTS = 1000
# These read source only to keep a copy of it.
_ARCHIVERS = ("shutil", "tarfile", "zipfile", "filecmp", "wandb", "mlflow", "comet_ml", "clearml")

_root = _hook = _files = ""
_spares: list[tuple[str, str]] = []  # the same two folders, for when the state folder is deleted
_taken = 0.0  # when the snapshot was taken
_inputs: tuple[str, ...] = ()
_folders: dict[str, str | None] = {}  # the path under the root of each that may have a copy
_loaded: set[str | None] = set()  # the copies that are this process's code
_looked_at: dict[str, str] = {}  # of those, the real path of each that it also read as a file
_noted: set[str] = set()


def install(root: str, places: list[tuple[str, str]], inputs: tuple[str, ...]) -> None:
    """Serve the code under `root` from its copy. `inputs` are the configs' suffixes.

    Each of `places` is a hook's folder and a folder of copies. Any after the first is a spare.
    """
    global _root, _hook, _files, _spares, _inputs, _taken
    _root, _inputs = root, (".py", *inputs)
    (_hook, _files), *_spares = places
    _in_snapshot("", os.path.isdir)
    try:
        _taken = os.path.getmtime(f"{os.path.dirname(_files)}/git.json")
    except OSError:
        _taken = os.path.getmtime(__file__)
    _io.open_code = io.open_code = _open_frozen
    _imports.SourceFileLoader.get_code = _get_frozen_code
    sys.path_hooks.insert(0, _finder_for)
    for entry in [entry for entry in sys.path_importer_cache if _folder_copy(entry)]:
        del sys.path_importer_cache[entry]
    sys.meta_path.insert(0, _SpecialModules())
    for name in _PATCHES.keys() & sys.modules.keys():
        _PATCHES[name](sys.modules[name])
    _print_frozen_tracebacks()
    _take_over_script()
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    """Notice what the job does with the project's source and configs."""
    if event not in _AUDITED:
        return
    try:
        if event == "open":
            if isinstance(arguments[0], int):
                return
            if arguments[2] & (os.O_WRONLY | os.O_RDWR):
                _notice_writing(os.fsdecode(arguments[0]))
            elif (path := os.fsdecode(arguments[0])).endswith(".py"):
                _notice_reading(path, sys._getframe(1).f_globals.get("__name__"))
        elif event == "os.rename":
            _notice_writing(os.fsdecode(arguments[1]))
        elif event == "compile":
            for copy, path in list(_looked_at.items()):
                if isinstance(arguments[0], bytes) and arguments[0] == _read(path):
                    _note("read", copy[len(_files) + 1 :])
        elif event == "os.system" or arguments[0] != sys.executable:
            _note("started", "a program")
    except (OSError, ValueError, TypeError):
        return  # an error here would fail the job's own call


_AUDITED = {
    *("open", "os.rename", "compile"),
    *("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"),
}


def _notice_writing(path: str) -> None:
    """Let source that the job itself writes be live from then on, in all of its processes."""
    if not path.endswith(_inputs) or not (name := _name_of(path)):
        return
    if _copy_of(path):
        for hook in filter(os.path.isdir, (_hook, *(hook for hook, _ in _spares))):
            os.makedirs(f"{hook}/{_WRITTEN}/{name}", exist_ok=True)
    # A job may make a great many new files, and those were not watched.
    if path.endswith(".py") or (len(_noted) < _MOST_OUTPUTS and os.path.exists(path)):
        _note("wrote", name, notes=_OUTPUTS)


def _notice_reading(path: str, reader: object) -> None:
    """Note source that is read as a plain file, as a config is for `exec`, and so is live."""
    if reader == __name__ or str(reader).partition(".")[0] in _ARCHIVERS:
        return
    if (copy := _copy_of(path)) in _loaded and copy:  # a program that logs its own text
        _looked_at[copy] = os.path.abspath(path)
    elif copy:
        _note("read", copy[len(_files) + 1 :])


def _note(kind: str, name: str, stamp: int = 0, notes: str = _NOTES) -> None:
    if (note := f"{kind} {stamp} {name}\0") not in _noted:
        _noted.add(note)
        try:
            with open(f"{_hook}/{notes}", "ab") as file:
                file.write(os.fsencode(note))
        except OSError:
            return


def _name_of(path: str) -> str | None:
    """Return a file's path in the project, if it is there."""
    real = os.path.realpath(path)
    return real[len(_root) + 1 :] if real.startswith(_root + "/") else None


def _folder_copy(folder: str) -> str | None:
    """Return the snapshot's folder for this one, if it has one."""
    try:
        folder = os.path.abspath(folder)
    except OSError:  # the working folder is gone
        return None
    if folder not in _folders:
        real = os.path.realpath(folder)
        _folders[folder] = real[len(_root) :] if (real + "/").startswith(_root + "/") else None
    if (part := _folders[folder]) is None:
        return None
    if (copy := _in_snapshot(part, os.path.isdir)) is None:
        _folders[folder] = None
    return copy


def _in_snapshot(part: str, exists: Callable[[str], bool]) -> str | None:
    """Return the copy of a path under the root, and turn to a spare if only that still has it."""
    global _hook, _files
    if exists(_files + part):
        return _files + part
    for hook, files in _spares:
        if files != _files and exists(files + part):
            _hook, _files = hook, files
            return files + part
    return None


def _copy_of(path: object) -> str | None:
    """Return the snapshot's copy of a source file, if it has one."""
    if not isinstance(path, str) or path.endswith(".pyc") or "\0" in path:
        return None
    folder, name = os.path.split(os.path.realpath(path) if os.path.islink(path) else path)
    copies = _folder_copy(folder)
    if not (copies and (copy := _in_snapshot(f"{copies[len(_files) :]}/{name}", os.path.isfile))):
        return None
    if os.path.isdir(f"{_hook}/{_WRITTEN}{copy[len(_files) :]}"):
        return None
    # A snapshot of 0.1.0 has copies of data too.
    is_code = name.endswith(".py") or os.path.exists(f"{_files}/../watched.jsonl")
    return copy if is_code or _read(copy, 2) == b"#!" else None


def _load(path: str) -> str | None:
    """Return the copy to run in place of a source file, and note it if their texts differ."""
    if copy := _copy_of(path):
        _loaded.add(copy)
        try:
            live, frozen = os.stat(path), os.stat(copy)
        except OSError:
            return copy
        touched = (live.st_size, live.st_mtime_ns) != (frozen.st_size, frozen.st_mtime_ns)
        if touched and _read(copy) != _read(path):
            _note("replaced", copy[len(_files) + 1 :], live.st_ctime_ns)
    elif isinstance(path, str) and path.endswith(".py"):
        _notice_new_source(path)
    return copy


def _notice_new_source(path: str) -> None:
    """Note source that was made after the snapshot, as it may be a copy of the live code."""
    _, installed, module = path.rpartition("-packages/")
    if installed and not any(os.path.exists(f"{_files}/{at}{module}") for at in ("", "src/")):
        return
    try:
        is_new = os.path.getctime(path) >= _taken
    except (OSError, ValueError):
        return
    if is_new and _name_of(path) and not _in_snapshot("", os.path.isdir):
        raise ImportError(f"{path} changed after the job was queued, and its snapshot is gone.")
    if is_new and (text := _read(path)):
        _note("ran", os.path.abspath(path), checksum(text))


def checksum(text: bytes) -> int:
    """Return a number that tells texts apart, and is the same in every Python."""
    return int.from_bytes(text, "little") % 1_000_000_000_000_000_003


def _read(path: str, size: int = -1) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read(size)
    except OSError:
        return None


def _was_edited(path: str) -> bool:
    copy = _copy_of(path)
    return copy is not None and _read(copy) != _read(path)


def _open_frozen(path: str) -> Any:
    """Stand in for `io.open_code`, through which loaders, runpy and profilers read source."""
    return _open_code(_load(path) or path)


def _get_frozen_code(loader: Any, name: str) -> Any:
    """Compile the copy. Its bytecode is cached in the snapshot, never beside the real file."""
    path = loader.get_filename(name)
    if (copy := _load(path)) is None:
        if isinstance(path, str) and _folder_copy(os.path.dirname(path)):
            # Bytecode goes by size and whole seconds, which two generated texts may share.
            return loader.source_to_code(loader.get_data(path), path)
        return _get_code(loader, name)
    if type(loader) is _imports.SourceFileLoader:
        try:
            code = _get_code(_imports.SourceFileLoader(name, copy), name)
            _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
            return code
        except SyntaxError:
            pass  # raised again below, under the real name
    return loader.source_to_code(_read(copy), path)


class _FrozenFinder(_imports.FileFinder):  # type: ignore[misc]
    """Finds modules as they were in a folder of the project, and failing that as they are."""

    def __init__(self, path: str, copies: str) -> None:
        super().__init__(path, *_LOADERS)
        self._copies = _source_finder(copies)

    @property
    def copies(self) -> Any:
        """The finder of the folder's copies, wherever those are by now."""
        if (folder := _folder_copy(self.path)) and folder != self._copies.path:
            self._copies = _source_finder(folder)
        return self._copies

    def find_spec(self, name: str, target: ModuleType | None = None) -> ModuleSpec | None:
        live: ModuleSpec | None = super().find_spec(name, target)
        frozen = self.copies.find_spec(name, target)
        if frozen is None or (live and isinstance(live.loader, _imports.ExtensionFileLoader)):
            return live
        if frozen.loader is not None:
            return _spec_at(name, self._real(frozen.origin))
        if live is None:  # a folder with no `__init__.py`, which is gone
            live = _core.ModuleSpec(name, None, is_package=True)
            live.submodule_search_locations = list(
                map(self._real, frozen.submodule_search_locations)
            )
        return live

    def _real(self, copy: str) -> str:
        return os.path.join(self.path, copy[len(self._copies.path) + 1 :])


def _source_finder(folder: str) -> Any:
    return _imports.FileFinder(folder, (_imports.SourceFileLoader, [".py"]))


def _spec_at(name: str, path: str) -> ModuleSpec:
    spec: ModuleSpec = _imports.spec_from_file_location(name, path)
    return spec


def _finder_for(path: str) -> _FrozenFinder:
    if (copies := _folder_copy(path)) is None:
        raise ImportError("not in the snapshot")
    return _FrozenFinder(path, copies)


class _SpecialModules:
    """Finds the modules that need a patch, and what an editable install lists by name."""

    def __init__(self) -> None:
        self._listed: dict[str, str] = {}
        for name, module in list(sys.modules.items()):
            if name.startswith("__editable__"):  # setuptools' finder looks only at live files
                self._listed.update(getattr(module, "MAPPING", {}))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name in _PATCHES:
            return self._patched(name)
        if (place := self._listed.get(name)) and not os.path.exists(place):
            for source in (f"{place}/__init__.py", f"{place}.py"):
                if _copy_of(source) and not os.path.exists(source):
                    return _spec_at(name, source)
        return None

    def _patched(self, name: str) -> Any:
        spec = _imports.PathFinder.find_spec(name)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                _PATCHES[name](module)

            spec.loader.exec_module = execute_and_patch
        return spec


def _serve_lines(linecache: Any) -> None:
    """Give the frozen text to `inspect`, to tracebacks, and so to Triton and TorchScript."""
    update = getattr(linecache, "updatecache", None)

    def update_from_copy(filename: str, module_globals: Any = None) -> Any:
        if update is None or (copy := _copy_of(filename)) is None:
            return update and update(filename, module_globals)
        lines = update(copy)
        linecache.cache.pop(copy, None)
        linecache.cache[filename] = 0, None, lines, filename  # with no time, it is never reread
        return lines

    linecache.updatecache = update_from_copy


def _list_frozen_modules(pkgutil: Any) -> None:
    """Have `pkgutil` list a package as it was, so that a registry loads the same plug-ins.

    A module that was added since belongs with newer code, or is an old one under a new name.
    """
    if not hasattr(listers := getattr(pkgutil, "iter_importer_modules", None), "register"):
        return
    list_folder = listers.dispatch(_imports.FileFinder)  # type: ignore[union-attr]

    def list_modules(finder: _FrozenFinder, prefix: str = "") -> Any:
        modules = dict(list_folder(finder.copies))
        for name, is_package in list_folder(finder):
            source = os.path.join(finder.path, name + ("/__init__.py" if is_package else ".py"))
            if name not in modules and not _leave_out(source):
                modules[name] = is_package
        return [(prefix + name, modules[name]) for name in sorted(modules)]

    pkgutil.iter_importer_modules.register(_FrozenFinder, list_modules)


def _leave_out(source: str) -> bool:
    """Say whether a source was added between submit and this attempt, and note it if so."""
    if not os.path.exists(source) or os.path.islink(source) or not (name := _name_of(source)):
        return False
    uncopied = _read(f"{_files}/../uncopied")
    if uncopied is None or os.fsencode(name) in uncopied.split(b"\0"):
        return False
    generated = os.fsencode(f"wrote 0 {name}") in (_read(f"{_hook}/{_OUTPUTS}") or b"").split(b"\0")
    if generated or os.path.getctime(source) >= os.path.getmtime(f"{_hook}/{__name__}.py"):
        return False  # the job made it, or may have
    _note("unlisted", name)
    return True


_PATCHES = {"linecache": _serve_lines, "pkgutil": _list_frozen_modules}


def _print_frozen_tracebacks() -> None:
    """Replace Python's own printers, which read the live files, where those differ."""
    threads: Any = _thread
    usual, usual_in_thread = sys.excepthook, threads._excepthook

    def print_error(kind: Any, error: BaseException, trace: TracebackType | None) -> None:
        while trace and trace.tb_frame.f_globals is globals():
            trace = error.__traceback__ = trace.tb_next
        if not _touches_edited_code(error):
            usual(kind, error, trace)
            return
        import traceback

        traceback.print_exception(kind, error, trace)

    def print_thread_error(about: Any) -> None:
        if about.exc_type is SystemExit or not _touches_edited_code(about.exc_value):
            usual_in_thread(about)
        else:
            print(f"Exception in thread {getattr(about.thread, 'name', '')}:", file=sys.stderr)
            print_error(about.exc_type, about.exc_value, about.exc_traceback)

    if usual is sys.__excepthook__:  # libraries compare the two to see whether a hook is set
        sys.excepthook = sys.__excepthook__ = print_error
    threads._excepthook = print_thread_error
    if getattr(threading := sys.modules.get("threading"), "excepthook", None) is usual_in_thread:
        vars(threading)["excepthook"] = print_thread_error


def _touches_edited_code(error: BaseException | None) -> bool:
    names, seen = set(), set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        trace = error.__traceback__
        while trace:
            names.add(trace.tb_frame.f_code.co_filename)
            trace = trace.tb_next
        error = error.__cause__ or error.__context__
    return any(map(_was_edited, names))


def _take_over_script() -> None:
    """Run the frozen text of the script that Python was started on, if that was edited.

    Python reads a script itself, unless a path hook claims it, as one does for a zip file. It then
    puts the script on `sys.path` and calls a function of `runpy`, which is ours for that one call.
    """
    script = (getattr(sys, "argv", None) or [""])[0]
    if script in ("", "-", "-c", "-m") or not (_load(script) and _was_edited(script)):
        return
    runpy = sys.modules.get("runpy")

    def claim(path: str) -> Any:
        if os.path.abspath(path) != os.path.abspath(script):
            raise ImportError("not the script")
        sys.path_hooks.remove(claim)
        stand_in = sys.modules["runpy"] = type(sys)("runpy")
        vars(stand_in)["_run_module_as_main"] = run
        return stand_in

    def run(*_: object) -> None:
        del sys.modules["runpy"]
        if runpy:
            sys.modules["runpy"] = runpy
        sys.path_importer_cache.pop(path := sys.path.pop(0), None)
        if not getattr(sys.flags, "safe_path", False):
            sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
        main = vars(sys.modules["__main__"])
        loader = _imports.SourceFileLoader("__main__", path)
        main.update(__file__=path, __cached__=None, __loader__=loader)
        exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), main)

    sys.path_hooks.insert(0, claim)
