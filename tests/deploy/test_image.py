"""The Dockerfile's build stage, run in a temporary directory. This needs a package index, and no engine."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from reconciler import __version__
from tests.deploy.rendered import DEPLOY, ROOT

PREFIX = "/opt/reconciler"


def test_install_steps_give_working_programs(tmp_path):
    work, prefix = tmp_path / "src", tmp_path / "reconciler"
    work.mkdir()
    sent = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    # Like the base image's: a Python with pip, and nothing of ours.
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "base"], check=True)
    env = os.environ | {"PATH": f"{tmp_path}/base/bin{os.pathsep}{os.environ['PATH']}"}
    env.pop("PYTHONPATH", None)

    _, build, final = (DEPLOY / "Dockerfile").read_text().split("\nFROM ")
    for line in build.splitlines():
        instruction, _, rest = line.partition(" ")
        if instruction == "COPY":
            *sources, target = rest.split()
            for source in sources:
                assert source in sent, f".dockerignore hides {source}"
                if (ROOT / source).is_dir():
                    shutil.copytree(ROOT / source, work / target)
                else:
                    shutil.copy(ROOT / source, work / target)
        elif instruction == "RUN":
            subprocess.run(
                rest.replace(PREFIX, shlex.quote(str(prefix))), shell=True, check=True, cwd=work, env=env
            )
    shutil.rmtree(work)

    def output(*command):
        return subprocess.check_output(command, text=True, cwd=tmp_path, env=env)

    linked = [Path(word).name for word in final.split() if word.startswith(f"{PREFIX}/bin/")]
    assert linked == ["descheduler", "reconciler"]
    assert "--policy-config-file" in output(prefix / "bin/descheduler", "--help")
    assert "--policy-config-file" in output(prefix / "bin/reconciler", "run", "--help")
    # These are imported late, so --help would not miss them.
    late = "kubernetes_asyncio, reconciler.server.https, opentelemetry.exporter.otlp.proto.grpc.exporter"
    code = f"import reconciler, {late}; print(reconciler.__version__)"
    assert output(prefix / "bin/python", "-c", code) == f"{__version__}\n"
