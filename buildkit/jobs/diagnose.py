"""Find the first real error in a build's output, and say what it probably means.

In a parallel build the cause lies far above the end of the log, and the log itself is lost with a failed Docker
layer. So the output is read as it passes, and only a few lines are kept.
"""

import json
import re
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from ..binary.demangle import demangled
from ..compilers.launcher import KILLED
from ..errors import Missing

_ERROR = re.compile(
    r"(^|[\s:])(fatal |[Cc]atastrophic |internal compiler )?error( #[\w-]+| [A-Z]+\d+)? *:|\b(nvcc|ptxas|nvlink) fatal"
    r"|^CMake Error|(^|: )ERROR:|^Traceback \(most|undefined reference to|multiple definition of|: cannot find "
    r"|relocation (truncated|overflow)|: Error: |: (command )?not found$|No space left on device"
    r"|^\S*make(\[\d+\])?: \S+: (No such file|Permission denied)|\*\*\* .*Stop\.$"
    r"|^-- (MD5|SHA\w+) hash of$"
)
_JOB_FAILED = re.compile(r"^FAILED: |^\S*make(\[\d+\])?: \*\*\* ")
_IGNORED = re.compile(r"^\S*make(\[\d+\])?: \[.*\(ignored\)$")
_WANTS_NETWORK = re.compile(
    r"Network is unreachable|Connection refused|Temporary failure in name resolution|Name or service not known"
    r"|(Could not|Couldn't|unable to) (resolve|connect to) (host|proxy|server)|Failed to connect to|ENETUNREACH"
)
_WARNING = re.compile(r"\bwarning\b[^:]*:|^\s*\d* \| |: note: ")
_LEAD_IN = re.compile(r"^configure: WARNING|^In file included|^\s+from |: In |: in function |required from|^FAILED: ")
_OTHER_JOB = re.compile(r"^\[ *\d+(/\d+|%)\] |^(Compiling|Linking) |^ninja: |^\S*make(\[\d+\])?: ")
_TOOLS_FRAME = re.compile(
    r"<frozen |/(pyproject_hooks|importlib|setuptools|distutils|wheel|scikit_build_core)/"
    r"|/(sitecustomize|subprocess)\.py"
)
_LINES_AFTER = 14
_LINE_WIDTH = 400

# A named group is what the build lacks.
_REMOVED_FROM_TORCH = (
    "It uses {0}, which this torch has removed. In AT_DISPATCH macros, x.type() became x.scalar_type().",
    "use the torch that it was written for, or edit it in its shell and keep that with --save-patch FILE",
)
# A hint that comes with a table gets those lines to paste.
_ADVICE: list[tuple[str, str, str | tuple[str, dict[str, object]]]] = [
    (
        r"No space left on device",
        "The disk is full.",
        "free some space, or move the build with BUILDKIT_BUILD_DIR and the cache with BUILDKIT_CACHE_DIR",
    ),
    (
        r"does not match expected value|file DOWNLOAD HASH mismatch|computed checksums? did NOT match",
        "A download is not the file whose hash the project states.",
        "give it that very file with an entry of `resources`, or edit the hash in its shell, then --save-patch FILE",
    ),
    (
        r"Read-only file system",
        "The build tried to write outside its own tree. It may not change the prefix or its dependencies.",
        "have it install into the folder that it is given as PREFIX, and copy a dependency's file before changing it",
    ),
    (
        r"relocation (truncated to fit|overflow)|relocation R_\w+ out of range",
        "The library has probably outgrown the 2 GB that the linker can address: each arch adds all kernels again.",
        "ask for fewer archs with --arch; one for each major, such as 8.0 for 8.6 and 8.9, runs on them all",
    ),
    (
        r"(cannot find|unable to find library) -lcuda\b(?![\w-])",
        "The linker wants the driver's library. A machine without a driver has only the toolkit's stub of it.",
        ("to give it that", {"build-requires": ["cuda-stubs"]}),
    ),
    (
        r"(?:cannot find|unable to find library) -l(?P<library>[\w.+-]+)",
        "The linker cannot find the library lib{0}.",
        "add the recipe that provides it to `requires`, or install the system's development package for it",
    ),
    (r"(THC/\w+\.c?u?h)", *_REMOVED_FROM_TORCH),
    (
        r"exception specification is incompatible with that of previous function \"(?:cospi|sinpi|rsqrt)",
        "This CUDA's math headers clash with the declarations of a newer glibc (2.41 and later).",
        "use a newer toolkit, such as --cuda 13.0, or build in an image with glibc 2.40 or older, such as Ubuntu 24.04",
    ),
    (
        r"(?m)(?:fatal error: '?|cannot open source file \"|no include path in which to search for )"
        r"(?P<header>[^\s:'\"]+)(?:: No such file|' file not found|\"|(?<=\.h)$)",
        "The header {0} was not found.",
        "add the recipe that provides it to `requires`, or install the system's development package for it",
    ),
    (
        r"\b(AT_CHECK|THCudaCheck|THCState|DeprecatedTypeProperties)\b"
        r"|(\w+)\W is not a member of \W(?:at|c10|torch)\b|namespace \"(?:at|c10|torch)[\w:]*\" has no member \"(\w+)",
        *_REMOVED_FROM_TORCH,
    ),
    (
        r"(?:no instance of overloaded function|namespace) \"(?:\w+::)*(cub|thrust)\b",
        "It probably uses a part of {0} that this CUDA has removed, as CUDA 13 did with many.",
        "use an older toolkit, with a torch that was built for it, or edit it in its shell and use --save-patch FILE",
    ),
    (
        r"Unsupported gpu architecture '(\w+)'|(?:invalid target ID|unsupported HIP gpu architecture:) '?([\w:+-]+)",
        "This toolkit cannot compile for {0}.",
        "choose another toolkit with --cuda or --rocm, or other archs with --arch",
    ),
    (
        r"unsupported (GNU|clang) version",
        "nvcc does not take this host compiler.",
        "name an older one with BUILDKIT_CC and BUILDKIT_CXX, or unset them and let buildkit choose",
    ),
    (
        r"Compatibility with CMake < 3\.5 has been removed",
        "The project asks for a CMake older than CMake 4 supports.",
        ("to try it anyway", {"env.CMAKE_POLICY_VERSION_MINIMUM": "3.5"}),
    ),
    (
        r"(?s)links to:?.{0,40}?\bCUDA::(?P<target>\w+).{0,40}?was not found",
        "CMake has no target CUDA::{0}.",
        "add the recipe that provides it to `requires`",
    ),
    (
        r"No module named '([\w.]+)'",
        "The build needs the Python module {0}.",
        ("if that is also its package's name", {"build-requires": ["pypi:{0}"]}),
    ),
    (
        r"(?:offline mode \(--offline\)|but --offline was specified)",
        "Cargo wants to download crates, and a build has no network.",
        "in a checkout, run `cargo vendor`, put what it prints into .cargo/config.toml, and install that folder",
    ),
    (
        r"(?:Could NOT find |package configuration file provided by \""
        r"|CMake Error at \S*\bFind(?=\w+\.cmake:)(?!Package))(?P<package>[\w+-]+)",
        "CMake cannot find the package {0}.",
        "install the system's development package for it",
    ),
    (
        r"fatal: (?:not a git repository|No names found, cannot describe|No tags can describe)",
        "The build asks git for its version. An archive or a folder comes without its repository.",
        "name the source as git+URL@TAG, or as git+file://FOLDER for a checkout of yours",
    ),
    (
        r"(?m)([\w.+-]+): (?:command )?not found$|make(?:\[\d+\])?: ([\w.+-]+): No such file or directory$",
        "The build needs the program {0}, which is not on its PATH.",
        "install it with the system's package manager",
    ),
]


class Advice(NamedTuple):
    cause: str
    hint: str
    missing: Missing | None = None
    keys: Mapping[str, object] = {}
    """What to set in the package's table."""


class OutputScanner:
    """Collects the relevant lines of one command's output."""

    def __init__(self) -> None:
        self.kill: str | None = None
        """The first line that tells of a compiler that ran out of memory."""
        self.wants_network = False
        self.device_link_failed = False
        self._recent: deque[str] = deque(maxlen=20)
        self._first_error: list[str] = []
        self._error_lines_left = 0
        self._failed_job: list[str] = []
        self._failed_job_lines_left = 0
        self._traceback = self._in_tools_frame = self._in_curl_trace = False

    def read(self, line: str) -> None:
        if len(line) > _LINE_WIDTH:
            line = f"{line[: _LINE_WIDTH // 2]} ... {line[-_LINE_WIDTH // 2 :]}"
        if self._is_tools_frame(line):
            return
        line = demangled(line.replace('File "<string>"', 'File "setup.py"'))
        if not self.kill and KILLED.search(line) and not _WARNING.search(line):
            self.kill = line
        self.wants_network = self.wants_network or bool(_WANTS_NETWORK.search(line))
        if self._is_curl_trace(line):
            return
        self.device_link_failed = self.device_link_failed or line.startswith(("nvlink error", "nvlink fatal"))
        if _IGNORED.search(line) and not self._failed_job:
            self._first_error, self._error_lines_left = [], 0
        elif _is_error(line) and (not self._first_error or self._replaces_traceback(line)):
            self._first_error, self._error_lines_left = [*self._lead_in(), line], _LINES_AFTER
            self._traceback = line.startswith("Traceback")
        elif self._error_lines_left and line.strip():  # the excerpt leaves blank lines out
            self._error_lines_left = 0 if _OTHER_JOB.search(line) else self._error_lines_left - 1
            if self._error_lines_left or _JOB_FAILED.search(line):
                self._first_error.append(line)
        if line.strip():
            self._recent.append(line)
        if not self._failed_job and _JOB_FAILED.search(line):
            self._failed_job = list(self._recent)[-8:]
            if line.startswith("FAILED"):  # ninja prints a job's output after this line, make before it
                self._failed_job = [line]
                self._failed_job_lines_left = _LINES_AFTER
        elif self._failed_job_lines_left:
            self._failed_job_lines_left = 0 if _OTHER_JOB.search(line) else self._failed_job_lines_left - 1
            if self._failed_job_lines_left:
                self._failed_job.append(line)

    @property
    def excerpt(self) -> list[str]:
        """The first error with its context, else the first failed job's output, else the end of the output."""
        first = [] if self._traceback else self._first_error  # a traceback's point is at its end
        lines = [line for line in first or self._failed_job or self._recent if line.strip()]
        return [*lines, self.kill] if self.kill and self.kill not in lines else lines

    def advice(self) -> Advice | None:
        """Return the likely cause and the way out, if the error is of a kind that we know."""
        text = "\n".join(self.excerpt)
        for pattern, cause, hint in _ADVICE:
            if match := re.search(pattern, text):
                missing = Missing(match.lastgroup, match[match.lastgroup]) if match.lastgroup else None
                words, (text, keys) = list(filter(None, match.groups())), (hint, {}) if isinstance(hint, str) else hint
                keys = json.loads(json.dumps(keys).replace("{0}", "".join(words[:1]).partition(".")[0]))
                return Advice(cause.format(*words), text, missing, keys)
        return None

    def _is_tools_frame(self, line: str) -> bool:
        """Tell whether a line of a traceback shows the build backend, and not the project."""
        if line.startswith('  File "'):
            self._in_tools_frame = bool(_TOOLS_FRAME.search(line))
        elif not line.startswith("    "):
            self._in_tools_frame = False
        return self._in_tools_frame

    def _is_curl_trace(self, line: str) -> bool:
        """After a failed download's status, CMake prints each step of the connection."""
        was_inside, text = self._in_curl_trace, line.strip()
        self._in_curl_trace = text == "--- LOG BEGIN ---" or (was_inside and text != "--- LOG END ---")
        return was_inside or self._in_curl_trace or text == "log:"

    def _replaces_traceback(self, line: str) -> bool:
        """A build script may print a traceback and go on; a compiler's error after it is the better lead."""
        return self._traceback and bool(re.search(r"[:(]\d+\)?: (fatal )?error", line))

    def _lead_in(self) -> list[str]:
        """Return the lines just above an error that say where the compiler was."""
        lines: list[str] = []
        for line in reversed(self._recent):
            if not _LEAD_IN.search(line) or len(lines) == 4:
                break
            lines.insert(0, line)
        return lines


def _is_error(line: str) -> bool:
    """A warning, or a quoted line of source, may hold the word `error` too."""
    error = _ERROR.search(line) or KILLED.search(line)
    return error is not None and not _WARNING.search(line[: error.end()])
