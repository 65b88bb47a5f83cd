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
    from importlib.machinery import ModuleSpec
    from types import ModuleType, TracebackType
    from typing import Any

_core: Any = sys.modules["_frozen_importlib"]
_imports: Any = sys.modules["_frozen_importlib_external"]
_open_code = _io.open_code
_get_code = _imports.SourceFileLoader.get_code
_LOADERS = _imports._get_supported_file_loaders()
_WRITTEN = os.path.dirname(__file__) + "/written"  # an empty folder for each source the job wrote

_root = _files = ""
_folders: dict[str, str | None] = {}


def install(root: str, files: str) -> None:
    """Serve the code under `root` from its copy in `files`."""
    global _root, _files
    _root, _files = root, files
    _io.open_code = io.open_code = _open_frozen
    _imports.SourceFileLoader.get_code = _get_frozen_code
    sys.path_hooks.insert(0, _finder_for)
    for entry in [entry for entry in sys.path_importer_cache if _folder_copy(entry)]:
        del sys.path_importer_cache[entry]
    sys.meta_path.insert(0, _SpecialModules())
    if "linecache" in sys.modules:
        _serve_lines(sys.modules["linecache"])
    _print_frozen_tracebacks()
    _take_over_script()
    sys.addaudithook(_notice_writing)


def _notice_writing(event: str, arguments: tuple[Any, ...]) -> None:
    """Let source that the job itself writes be live from then on, in all of its processes."""
    if event == "open":
        path = arguments[0] if arguments[2] & (os.O_WRONLY | os.O_RDWR) else None
    elif event == "os.rename":
        path = arguments[1]
    else:
        return
    path = None if path is None or isinstance(path, int) else os.fsdecode(path)
    if path and path.endswith(".py") and (copy := _copy_of(path)):
        try:
            os.makedirs(_WRITTEN + copy[len(_files) :], exist_ok=True)
        except OSError:
            return  # an error here would fail the job's own call


def _folder_copy(folder: str) -> str | None:
    """Return the snapshot's folder for this one, if it has one."""
    try:
        folder = os.path.abspath(folder)
    except OSError:  # the working folder is gone
        return None
    if folder not in _folders:
        real = os.path.realpath(folder)
        copy = _files + real[len(_root) :]
        inside = (real + "/").startswith(_root + "/")
        _folders[folder] = copy if inside and os.path.isdir(copy) else None
    return _folders[folder]


def _copy_of(path: object) -> str | None:
    """Return the snapshot's copy of a source file, if it has one."""
    if not isinstance(path, str) or path.endswith(".pyc") or "\0" in path:
        return None
    folder, name = os.path.split(os.path.realpath(path) if os.path.islink(path) else path)
    copies = _folder_copy(folder)
    if not (copies and os.path.isfile(copy := f"{copies}/{name}")):
        return None
    if os.path.isdir(_WRITTEN + copy[len(_files) :]):
        return None
    return copy if name.endswith(".py") or _read(copy, 2) == b"#!" else None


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
    return _open_code(_copy_of(path) or path)


def _get_frozen_code(loader: Any, name: str) -> Any:
    """Compile the copy. Its bytecode is cached in the snapshot, never beside the real file."""
    path = loader.get_filename(name)
    if (copy := _copy_of(path)) is None:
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
        self._copies = _imports.FileFinder(copies, (_imports.SourceFileLoader, [".py"]))

    def find_spec(self, name: str, target: ModuleType | None = None) -> ModuleSpec | None:
        live: ModuleSpec | None = super().find_spec(name, target)
        frozen = self._copies.find_spec(name, target)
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


def _spec_at(name: str, path: str) -> ModuleSpec:
    spec: ModuleSpec = _imports.spec_from_file_location(name, path)
    return spec


def _finder_for(path: str) -> _FrozenFinder:
    if (copies := _folder_copy(path)) is None:
        raise ImportError("not in the snapshot")
    return _FrozenFinder(path, copies)


class _SpecialModules:
    """Finds `linecache`, to patch it, and what an editable install lists by name."""

    def __init__(self) -> None:
        self._listed: dict[str, str] = {}
        for name, module in list(sys.modules.items()):
            if name.startswith("__editable__"):  # setuptools' finder looks only at live files
                self._listed.update(getattr(module, "MAPPING", {}))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name == "linecache":
            return self._linecache()
        if (place := self._listed.get(name)) and not os.path.exists(place):
            for source in (f"{place}/__init__.py", f"{place}.py"):
                if _copy_of(source) and not os.path.exists(source):
                    return _spec_at(name, source)
        return None

    def _linecache(self) -> Any:
        spec = _imports.PathFinder.find_spec("linecache")
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                _serve_lines(module)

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
    if script in ("", "-", "-c", "-m") or not _was_edited(script):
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
