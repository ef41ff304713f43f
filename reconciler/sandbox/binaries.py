"""Finds the control plane's programs, or installs pinned builds into the user's cache."""

import asyncio
import os
import platform
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from reconciler.sandbox.errors import EXTRA, SandboxError

PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager")
# etcd's version decides whether streaming lists work, so it is pinned too.
PACKAGES = {"kubernetes-server": "1.34.3", "etcd": "3.4.16"}
VERSION_VARIABLE = "RECONCILER_SANDBOX_KUBERNETES"  # It names another version of kubernetes-server.
PLATFORMS = {("Linux", "x86_64"), ("Linux", "aarch64"), ("Darwin", "arm64")}
EXAMPLE = Path(__file__).parent / "example"

_WITHOUT_SANDBOX = (
    f"Set KUBEBUILDER_ASSETS to a directory that holds {', '.join(PROGRAMS)}, "
    "or try the controller with no cluster:\n"
    f"  reconciler plan --policy-config-file {EXAMPLE / 'policy.yaml'} --snapshot {EXAMPLE / 'snapshot.yaml'}"
)


def control_plane() -> dict[str, Path]:
    """Each program's path: from KUBEBUILDER_ASSETS, else PATH, else the cache.

    PATH is passed over if a version is asked for, since its programs may have any.
    """
    assets, version = os.environ.get("KUBEBUILDER_ASSETS"), os.environ.get(VERSION_VARIABLE)
    search = os.pathsep.join(filter(None, [assets, None if version else os.environ.get("PATH")]))
    found = {name: Path(path) for name in PROGRAMS if (path := shutil.which(name, path=search))}
    if len(found) == len(PROGRAMS):
        return found
    system, machine = platform.system(), platform.machine()
    if (system, machine) not in PLATFORMS:
        raise SandboxError(f"No control-plane binaries exist for {system} on {machine}.\n{_WITHOUT_SANDBOX}")
    try:
        directory = install(PACKAGES | ({"kubernetes-server": version} if version else {}))
    except SandboxError as error:
        raise SandboxError(f"{error}\n{_WITHOUT_SANDBOX}") from error
    return {name: directory / name for name in PROGRAMS}


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "descheduler-reconciler"


def install(packages: Mapping[str, str]) -> Path:
    """Install conda-forge packages (name to version) once, and return their bin directory.

    Several processes may call this at the same time.
    """
    import fcntl  # Windows lacks it, and this module must still load there to report that.

    name = "_".join(f"{package}-{version}" for package, version in packages.items())
    prefix = cache_directory() / name
    complete = prefix / ".complete"
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        if not complete.exists():
            with (prefix.parent / "install.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not complete.exists():
                    shutil.rmtree(prefix, ignore_errors=True)
                    _download(packages, prefix)
                    complete.touch()
    except OSError as error:
        raise SandboxError(f"Cannot install into {prefix}: {error.strerror}.") from error
    return prefix / "bin"


def _download(packages: Mapping[str, str], prefix: Path) -> None:
    wanted = " and ".join(f"{package} {version}" for package, version in packages.items())
    try:
        import rattler
    except ImportError as error:
        raise SandboxError(f"Installing {wanted} needs {EXTRA}") from error

    async def solve_and_install() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [f"{package}=={version}" for package, version in packages.items()],
            gateway=rattler.Gateway(cache_dir=prefix.parent / "index", show_progress=True),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=prefix.parent / "packages", show_progress=True)

    print(f"Installing {wanted} from conda-forge into {prefix} (once)", file=sys.stderr, flush=True)
    try:
        asyncio.run(solve_and_install())
    except Exception as error:  # rattler's errors share no base class.
        raise SandboxError(f"Cannot install {wanted} from conda-forge: {str(error).strip()}") from error
