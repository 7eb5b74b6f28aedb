"""Estimate a build's download from the pins, and its size and time from earlier builds on this machine."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ..host import resources
from ..model.plan import Buildable
from ..util.atomic import replacing
from ..util.cache_folder import CacheFolder, starts_with
from ..util.digests import key_of
from .session import Session

TIMINGS = CacheFolder("timings", r".+\.json", has_mark=starts_with(rb'\[\{"version":'))
_KEPT = 20
# A change of these leaves most objects in the compile cache.
_SPARES_OBJECTS = ("source", "patch", "recipe", "facts", "dependency", "build-steps", "prefix", "archs")
# All three are NCCL's. Two archs take 1.8 of the time for one, a hit after preprocessing takes this share of a
# compile, and a hit in the direct cache takes this long.
_SHARE_PER_ARCH = 0.8
_PREPROCESSING_SHARE = 0.12
_HIT_SECONDS = 0.05


class _Timing(msgspec.Struct, frozen=True):
    version: str
    prebuilt: bool
    archs: list[str]
    jobs: int
    objects: str
    """Two builds with the same digest here share most of their objects, arch by arch."""
    cold: bool = True
    seconds: float = 0
    disk_bytes: int = 0
    calls: int = 0
    call_seconds: float = 0
    """The sum over its compiler calls."""
    direct_seconds: float = 0
    """The part of that sum for the calls that the direct cache takes."""


class Estimate(msgspec.Struct, frozen=True):
    """None stands for unknown."""

    download_bytes: int | None
    disk_bytes: int | None = None
    seconds: float | None = None
    cold_seconds: float | None = None
    """The time if the compile cache turns out to be of no help, as after a patch to a common header."""


def estimate(session: Session, step: Buildable) -> Estimate:
    with session.fetcher() as fetcher:
        download = fetcher.bytes_to_download(step.sources)
    now, earlier = _timing(session, step), _read(session, step)
    alike = (timing for timing in reversed(earlier) if timing.cold and timing.prebuilt == now.prebuilt)
    if not (then := min(alike, key=lambda t: (t.objects != now.objects, t.version != now.version), default=None)):
        return Estimate(download)

    def share(archs: int) -> float:
        return 1 + _SHARE_PER_ARCH * (archs / len(then.archs) - 1) if then.archs and not now.prebuilt else 1

    calls = max(then.calls, 1)
    serial = max(0, then.seconds - then.call_seconds / min(then.jobs, calls))
    compiles = then.call_seconds / min(now.jobs, calls)
    seconds = cold = serial + compiles * share(len(now.archs))
    cached = _cached_arch_lists(session, now, earlier)
    if now.archs in cached:  # a patch or an edit most often changes one file
        is_direct = then.direct_seconds and _has_direct_cache(session)
        preprocessed = compiles * (1 - then.direct_seconds / then.call_seconds if is_direct else 1)
        again = then.call_seconds / calls + preprocessed * _PREPROCESSING_SHARE
        seconds = serial + then.calls * _HIT_SECONDS + again * share(len(now.archs))
    elif cached:
        seconds = serial + compiles * share(len(set(now.archs).difference(*cached)))
    return Estimate(download, round(then.disk_bytes * share(len(now.archs))), min(seconds, cold), cold)


def record(
    session: Session, step: Buildable, seconds: float, disk_bytes: int, calls: Sequence[tuple[float, bool]]
) -> None:
    """`calls` has the seconds of each compiler call, and whether the direct cache takes it."""
    now, earlier = _timing(session, step), _read(session, step)
    cold = not _cached_arch_lists(session, now, earlier)
    now = replace(
        now,
        cold=cold,
        seconds=seconds,
        disk_bytes=disk_bytes,
        calls=len(calls),
        call_seconds=sum(took for took, _ in calls),
        direct_seconds=sum(took for took, is_direct in calls if is_direct),
    )
    others = [t for t in earlier if (t.objects, t.archs, t.cold) != (now.objects, now.archs, now.cold)]
    with suppress(OSError):
        _file(session, step).parent.mkdir(exist_ok=True)
        with replacing(_file(session, step)) as temporary:
            temporary.write_bytes(msgspec.json.encode([*others, now][-_KEPT:]))


def _cached_arch_lists(session: Session, now: _Timing, earlier: list[_Timing]) -> list[list[str]]:
    settings = session.settings
    is_cached = not now.prebuilt and settings.launcher != "none"
    is_cached &= bool(settings.compile_cache) or any((settings.cache_dir / settings.launcher).glob("?/?/*"))
    return [timing.archs for timing in earlier if is_cached and timing.objects == now.objects]


def _has_direct_cache(session: Session) -> bool:
    from ..compilers.direct import OBJECTS

    return any(OBJECTS.items(OBJECTS.under(session.settings.cache_dir)))


def _timing(session: Session, step: Buildable) -> _Timing:
    inputs = {name: value for name, value in step.inputs.items() if not name.startswith(_SPARES_OBJECTS)}
    inputs["launcher"] = session.settings.launcher
    jobs = min(session.settings.jobs or resources.cores(), resources.cores())
    return _Timing(str(step.spec.version), step.spec.prebuilt, step.archs, jobs, key_of(inputs))


def _file(session: Session, step: Buildable) -> Path:
    return TIMINGS.under(session.settings.cache_dir) / f"{step.name}.json"


def _read(session: Session, step: Buildable) -> list[_Timing]:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(_file(session, step).read_bytes(), type=list[_Timing])
    return []
