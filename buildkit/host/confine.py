"""Start a build's command with no network, and with the prefix and the store read-only.

Namespaces do both exactly, and leave the build a loopback of its own. Where they are denied, as in `docker build`,
a seccomp filter refuses every internet socket and Landlock guards the folders. What could not be enforced is noted in
a file. This guards against builds that misbehave by accident, not against malice.

Without CAP_SYS_ADMIN it takes a user namespace, in which only mapped ids can be named. Root maps them all. An ordinary
user can map only their own, so the calls that would copy another id from one file to the next are made harmless.

This file runs as a script before each command, so it imports only a little of the standard library.
"""

import ctypes
import errno
import os
import struct
import sys
import warnings  # noqa: F401 - os.execvpe needs it, and a new namespace may not let us read it

NETWORK, FILES = "network", "files"

_NEW_MOUNTS, _NEW_USER, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 32, 4096, 16384, 1 << 19
_SET_SECCOMP, _SET_NO_NEW_PRIVS = 22, 38
_AF_INET, _AF_INET6 = 2, 10
_LANDLOCK_CREATE, _LANDLOCK_ADD, _LANDLOCK_RESTRICT = 444, 445, 446
_WRITE_FILE, _CHANGE_FOLDER, _TRUNCATE = 0x2, 0x3FF0, 0x4000

_CAP_FILES, _CAP_SET_IDS = 0b1110, 0b11000000  # DAC_OVERRIDE, DAC_READ_SEARCH and FOWNER; SETGID and SETUID
_LOAD, _JUMP_IF, _ANSWER, _ERRNO, _ALLOW = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000
_AUDIT_ARCHS = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_SYSCALLS = {  # each with its variants
    "x86_64": {
        "seccomp": [317],
        "socket": [41],
        "chown": [92, 93, 94, 260],
        "getxattr": [191, 192, 193, 464],
        "listxattr": [194, 195, 196, 465],
    },
    "aarch64": {
        "seccomp": [277],
        "socket": [198],
        "chown": [54, 55],
        "getxattr": [8, 9, 10, 464],
        "listxattr": [11, 12, 13, 465],
    },
}

_libc = ctypes.CDLL(None, use_errno=True)


def command(
    argv: list[str],
    *,
    network: bool,
    read_only: list[str],
    writable: list[str],
    report: str,
    stand_ins: dict[str, str] | None = None,
    also_at: dict[str, str] | None = None,
) -> list[str]:
    """Return `argv` under confinement. `writable` folders may lie within `read_only` paths, and the reverse.

    `stand_ins` maps a file or folder to the one that the command sees in its place. `also_at` maps one to an empty
    one at which the original is visible too, without its stand-ins. Both are left out where nothing can be mounted.
    """
    binds = [*(also_at or {}).items(), *((new, old) for old, new in (stand_ins or {}).items())]
    paths = [*(f"r{folder}" for folder in read_only), *(f"w{folder}" for folder in writable)]
    paths += (word for source, target in binds for word in (f"s{source}", f"t{target}"))
    return [sys.executable, "-I", "-S", __file__, report, "open" if network else "closed", *paths, "--", *argv]


def _call(function: str, *arguments: object) -> int:
    words = [ctypes.c_long(word) if isinstance(word, int) else word for word in arguments]
    if (result := int(getattr(_libc, function)(*words))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _unshare(kind: int) -> None:
    try:
        _call("unshare", kind)
    except PermissionError:
        with open("/proc/self/status", "rb") as status:
            held = next(int(line.split()[1], 16) for line in status if line.startswith(b"CapEff:"))
        maps_all = held & _CAP_SET_IDS == _CAP_SET_IDS
        if held & _CAP_FILES and not maps_all:
            raise  # these rights would end at the files of unmapped users
        enter = _map_all_ids if maps_all else _map_own_ids
        # Some systems grant a user namespace and then no right in it. There is no way back, so a child tries first.
        if not (child := os.fork()):
            try:
                enter()
                os._exit(_libc.unshare(_NEW_MOUNTS) or _detach_mounts())
            finally:
                os._exit(1)
        if os.waitpid(child, 0)[1]:
            raise
        enter()
        _call("unshare", kind)


def _map_all_ids() -> None:
    """Enter a user namespace in which every id is itself. Only a process that stays outside may write such maps."""
    own = f"/proc/{os.readlink('/proc/self')}"
    wait, go = os.pipe()
    if not (child := os.fork()):
        try:
            os.close(go)
            os.read(wait, 1)
            for name in ("uid_map", "gid_map"):
                with open(f"/proc/self/{name}") as file:
                    ranges = [f"{first} {first} {count}" for first, _, count in map(str.split, file)]
                _write(f"{own}/{name}", "\n".join(ranges))
            os._exit(0)
        finally:
            os._exit(1)
    _libc.unshare(_NEW_USER)  # if it fails, so does the child
    os.close(go)
    os.close(wait)
    if os.waitpid(child, 0)[1]:
        raise PermissionError


def _map_own_ids() -> None:
    """Enter a user namespace in which `cp -a` and its like find no other id to copy.

    Naming one would fail, even a group of the user's own. So files seem to have no ACLs, and a change of owner does
    nothing. An artifact records neither.
    """
    user, group = os.geteuid(), os.getegid()
    _call("unshare", _NEW_USER)
    for name, text in {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}.items():
        _write(f"/proc/self/{name}", text)
    steps = []
    try:
        for name, error in {"chown": 0, "listxattr": 0, "getxattr": errno.ENODATA}.items():
            for number in _syscalls(name):
                steps += [(_JUMP_IF, 0, 1, number), (_ANSWER, 0, 0, _ERRNO | error)]
        _filter_calls(steps)
    except OSError:
        return  # without seccomp the namespace is still the best there is


def _write(path: str, text: str) -> None:
    with open(path, "w") as file:
        file.write(text)


def _detach_mounts() -> int:
    return int(_libc.mount(None, b"/", None, ctypes.c_ulong(_RECURSIVE | _SLAVE), None))


def _own_network() -> None:
    _unshare(_NEW_NETWORK)
    handle = _libc.socket(_AF_INET, 2, 0)
    _libc.ioctl(handle, ctypes.c_ulong(0x8914), struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP
    _libc.close(handle)


def _refuse_sockets() -> None:
    _filter_calls(
        [
            (_JUMP_IF, 0, 4, _syscalls("socket")[0]),
            *((_LOAD, 0, 0, 16), (_JUMP_IF, 1, 0, _AF_INET), (_JUMP_IF, 0, 1, _AF_INET6)),
            (_ANSWER, 0, 0, _ERRNO | errno.ENETUNREACH),
        ]
    )


def _syscalls(name: str) -> list[int]:
    if os.uname().machine not in _SYSCALLS:
        raise OSError(errno.ENOSYS, "no filter for this CPU")
    return _SYSCALLS[os.uname().machine][name]


def _filter_calls(steps: list[tuple[int, int, int, int]]) -> None:
    """Add a seccomp filter. The steps start with the call's number loaded, and what passes them all is allowed."""
    own_arch = [(_LOAD, 0, 0, 4), (_JUMP_IF, 0, len(steps) + 1, _AUDIT_ARCHS[os.uname().machine])]
    steps = [*own_arch, (_LOAD, 0, 0, 0), *steps, (_ANSWER, 0, 0, _ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    _call("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    try:
        # Without SPEC_ALLOW, which is from Linux 4.17, kernels before 5.16 slow a filtered process down.
        _call("syscall", _syscalls("seccomp")[0], 1, 4, program)
    except OSError:
        _call("prctl", _SET_SECCOMP, 2, program, 0, 0)


def _mount(read_only: list[str], writable: list[str], binds: list[tuple[str, str]]) -> None:
    _unshare(_NEW_MOUNTS)
    if _detach_mounts():
        raise PermissionError
    inside = [folder for folder in writable if any(_within(folder, other) for other in read_only)]
    for place in sorted({*inside, *read_only}, reverse=True):  # a mount takes along those below it, as they are then
        if not os.path.exists(place):
            continue
        path = os.fsencode(place)
        _call("mount", path, path, None, _BIND | _RECURSIVE, None)
        if place not in inside:
            locked = os.statvfs(place).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
            _call("mount", None, path, None, _BIND | _REMOUNT | _READ_ONLY | locked, None)
    for source, target in binds:
        # Stop at the first failure: a stand-in may need the original that an earlier mount was to show.
        if _libc.mount(os.fsencode(source), os.fsencode(target), None, ctypes.c_ulong(_BIND | _RECURSIVE), None):
            break
    os.chdir(os.getcwd())


def _landlock(read_only: list[str], writable: list[str]) -> None:
    """Landlock can only grant access, so grant the siblings of every ancestor of a read-only folder."""
    version = _call("syscall", _LANDLOCK_CREATE, None, 0, 1)
    if version < 2:
        raise OSError(errno.ENOSYS, "this Landlock forbids moving files between folders")
    on_files = _WRITE_FILE | (_TRUNCATE if version > 2 else 0)
    rules = _call("syscall", _LANDLOCK_CREATE, struct.pack("Q", on_files | _CHANGE_FOLDER), 8, 0)
    above = {path[:end] or "/" for path in read_only for end, letter in enumerate(path) if letter == "/"}
    # A right belongs to a folder wherever it is mounted, so the source of a read-only mount must get none either.
    guarded = {os.stat(path)[1:3] for path in read_only if os.path.exists(path)}
    waiting = ["/", *writable]
    for path in waiting:
        try:
            if path not in writable and (os.path.islink(path) or os.stat(path)[1:3] in guarded):
                continue
            if path not in writable and path in above:
                waiting += (entry.path for entry in os.scandir(path))
            else:
                rights = on_files | (_CHANGE_FOLDER if os.path.isdir(path) else 0)
                handle = os.open(path, os.O_PATH)
                _call("syscall", _LANDLOCK_ADD, rules, 1, struct.pack("=Qi", rights, handle), 0)
                os.close(handle)
        except OSError:
            continue
    _call("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("syscall", _LANDLOCK_RESTRICT, rules, 0)
    if not above.isdisjoint(writable):
        raise OSError(errno.ENOTSUP, "what lies in a writable folder is not guarded")


def _within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _main(report: str, network: str, *rest: str) -> None:
    paths, argv = rest[: rest.index("--")], rest[rest.index("--") + 1 :]
    read_only, writable, sources, targets = ([path[1:] for path in paths if path[0] == kind] for kind in "rwst")
    binds = list(zip(sources, targets, strict=True))
    methods = {
        NETWORK: [_own_network, _refuse_sockets] if network == "closed" else [lambda: None],
        FILES: [lambda: _mount(read_only, writable, binds), lambda: _landlock(read_only, writable)],
    }
    for subject, choices in methods.items():
        for enforce in choices:
            try:
                enforce()
                break
            except OSError:
                continue
        else:
            with open(report, "a") as file:
                print(subject, file=file)
    for number in (13, 25):  # SIGPIPE and SIGXFSZ, which Python ignores and the command would inherit
        _libc.signal(number, None)
    with open("/proc/self/environ", "rb") as given:  # as it was before Python added a locale to it
        env = dict(pair.split(b"=", 1) for pair in given.read().split(b"\0") if pair)
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        sys.exit(f"error: cannot run {argv[0]}: {error.strerror}")


if __name__ == "__main__":
    _main(*sys.argv[1:])
