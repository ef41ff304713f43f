"""`make image-test`: builds deploy/Dockerfile, runs it against the sandbox, and sees a taint enforced."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from reconciler.sandbox import Sandbox
from reconciler.sandbox.objects import deployment
from reconciler.testing.objects import policy
from tests.deploy.rendered import ROOT
from tests.support.cluster import Cluster
from tests.support.controller import Controller, https_get
from tests.support.installed import shipped_args, shipped_token
from tests.support.wait import wait_until

IMAGE = "localhost/descheduler-reconciler:test"
USER = 1000
# The build needs whatever lets this machine's pip reach its index.
PIP_SETTINGS = ("/etc/pip.conf", "/etc/ssl/certs/ca-certificates.crt")


def run(*command):
    return subprocess.run(command, check=True, cwd=ROOT, stdout=subprocess.PIPE, text=True).stdout.strip()


def working_engine():
    for name in filter(shutil.which, ("docker", "podman")):
        if subprocess.run([name, "info"], capture_output=True).returncode == 0:
            return name
    return None


@contextmanager
def with_engine(engine, shared):
    """Yields the command that runs the image, up to the program's name."""
    base = ["--build-arg", f"BASE={os.environ['BASE']}"] if os.environ.get("BASE") else []
    run(engine, "build", "-f", "deploy/Dockerfile", "-t", IMAGE, *base, ".")
    name, confined = f"reconciler-test-{os.getpid()}", ["--read-only", "--cap-drop=ALL"]
    try:
        yield [
            engine,
            "run",
            "--rm",
            f"--name={name}",
            "--network=host",
            *confined,
            f"-v={shared}:{shared}:ro",
            IMAGE,
        ]
    finally:
        subprocess.run([engine, "rm", "-f", name], capture_output=True)


@contextmanager
def with_buildah(shared):
    """For a machine that cannot run containers. The base is Debian with its own Python."""
    if os.geteuid() != 0 or not (shutil.which("buildah") and shutil.which("mmdebstrap")):
        sys.exit("This needs Docker or Podman; or else root, with Debian's buildah and mmdebstrap.")
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        buildah = ["buildah", "--storage-driver=vfs", f"--root={work}/images", f"--runroot={work}/run"]
        sources = [
            str(each)
            for each in Path("/etc/apt").glob("sources.list*/*")
            if each.suffix in (".list", ".sources")
        ]
        sources += [str(each) for each in [Path("/etc/apt/sources.list")] if each.exists()]
        packages = "python3,python3-venv,python3-pip,python-is-python3,ca-certificates"
        release = run("sh", "-c", ". /etc/os-release; echo $VERSION_CODENAME")
        run(
            "mmdebstrap", "--variant=essential", f"--include={packages}", release, work / "base.tar", *sources
        )
        container = run(*buildah, "from", "scratch")
        run(*buildah, "add", container, work / "base.tar", "/")
        pip = [f"--env={key}={value}" for key, value in os.environ.items() if key.startswith("PIP_")]
        run(*buildah, "config", "--env=PATH=/usr/sbin:/usr/bin:/sbin:/bin", *pip, container)
        run(*buildah, "commit", "--rm", container, "localhost/base")
        mounts = [f"--volume={each}:{each}:ro" for each in PIP_SETTINGS if Path(each).exists()]
        build = [
            "--isolation=chroot",
            "--build-arg=BASE=localhost/base",
            "-f",
            "deploy/Dockerfile",
            "-t",
            IMAGE,
        ]
        run(*buildah, "build", *build, *mounts, ".")
        container = run(*buildah, "from", "--pull=never", IMAGE)
        yield [*buildah, "run", "--isolation=chroot", f"--volume={shared}:{shared}:ro", container, "--"]


def main():
    rules = policy("RemovePodsViolatingNodeTaints")
    with ExitStack() as stack:
        shared = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        shared.chmod(0o755)
        engine = working_engine()
        print(f"Building with {engine or 'buildah'}", flush=True)
        inside = stack.enter_context(with_engine(engine, shared) if engine else with_buildah(shared))
        user = run(*inside, "id", "-u")
        assert user == str(USER), f"The image runs as the user {user}"

        sandbox = stack.enter_context(Sandbox())
        cluster = stack.enter_context(closing(Cluster(sandbox)))
        cluster.add_nodes("a")
        [pod] = cluster.deploy(deployment("web", 1))
        cluster.add_nodes("b")
        shutil.copy(sandbox.ca_file, shared / "ca.crt")
        text = sandbox.kubeconfig.read_text().replace(sandbox.token, shipped_token(sandbox, rules))
        (shared / "kubeconfig").write_text(text.replace(str(sandbox.ca_file), str(shared / "ca.crt")))
        (shared / "ca.crt").chmod(0o644)
        program = [*inside, "/bin/descheduler"]
        running = Controller(
            sandbox, shared / "run", rules, shipped_args(False), None, shared / "kubeconfig", program
        )
        stack.callback(running.stop)
        running.wait_log("Became leader", timeout=60)
        assert https_get(running.port, "/readyz") == (200, "ok")

        cluster.taint("a", "maintenance")
        landed = running.wait_log("Replacement landed")
        wait_until(lambda: cluster.recorder.names == [pod["metadata"]["name"]], "the eviction")
        assert landed["landed"] == "b", json.dumps(landed)
        print(f"As the user {user}, the image evicted {landed['pod']} from a; its replacement runs on b.")


if __name__ == "__main__":
    main()
