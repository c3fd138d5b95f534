"""Containers without a container engine.

They listen on every address and on fixed ports, so a test first moves into namespaces of its own.
If $IMAGE_ROOTS names what scripts/check-images has built, a container runs in its image's root, as
its user. Otherwise it runs the build's programs, with folders in place of its mounts.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import common
import prometheus
from common import BIN, ROOT, SKIPPED

INSIDE = "--inside-namespace"
PATH = f"{BIN}:{prometheus.PROGRAMS}:{os.environ['PATH']}:/usr/sbin:/sbin"
ROOTS = os.environ.get("IMAGE_ROOTS")
USER = 10001


class Container:
    """`mounts` has a folder for each path. It is made, and given to the images' user."""

    def __init__(self, stage, environment, mounts, launcher=()):
        self.stage, self.environment, self.mounts = stage, environment, mounts
        self.launcher = list(launcher)
        for folder in mounts.values():
            folder.mkdir(exist_ok=True)
            for path in (folder, *folder.iterdir()) if ROOTS else ():
                os.chown(path, USER, USER)

    def command(self, *words):
        inner = self._in_image(words) if ROOTS else self._on_host(words)
        return [*self.launcher, *inner]

    def _variables(self):
        return [f"{name}={value}" for name, value in self.environment.items()]

    def _in_image(self, words):
        root = Path(ROOTS, self.stage)
        settings = (root.parent / f"{self.stage}.env").read_text().split()
        lines = []
        for path, folder in {"/dev": "/dev", "/proc": "/proc", **self.mounts}.items():
            inside = shlex.quote(f"{root}{path}")
            lines += [f"mkdir -p {inside}", f"mount --rbind {shlex.quote(str(folder))} {inside}"]
        script = " && ".join([*lines, f"cp /etc/hosts {shlex.quote(str(root))}/etc", 'exec "$@"'])
        enter = ["chroot", f"--userspec={USER}:{USER}", root, "env", "-i", "-C", "/data"]
        start = [*enter, "PATH=/usr/bin", *settings, *self._variables(), *words]
        return ["unshare", "--mount", "sh", "-c", script, "sh", *start]

    def _on_host(self, words):
        work = self.mounts.get("/data") or next(iter(self.mounts.values()))
        files = {
            "rowbank-credentials": ROOT / "scripts/credentials",
            "/etc/prometheus/prometheus.yml": work / "prometheus.yml",
        }
        places = {**self.mounts, **files}
        pattern = rf"(?<![^ =])({'|'.join(map(re.escape, places))})\b"

        def move(text):
            return re.sub(pattern, lambda found: str(places[found[1]]), text)

        if words[0] == "prometheus":
            (work / "prometheus.yml").write_text(move((ROOT / "docker/prometheus.yml").read_text()))
        return ["env", "-i", "-C", work, f"PATH={PATH}", *map(move, [*self._variables(), *words])]


def skip(reason):
    print(f"Skipped: {reason}")
    sys.exit(SKIPPED)


def main():
    """Runs the file's tests in namespaces of their own."""
    if sys.argv[-1] == INSIDE:
        sys.argv.pop()
        common.main()
    tools = ("docker-compose", "etcd", "ip", "unshare")
    if not all(shutil.which(tool, path=PATH) for tool in tools):
        skip(f"needs {', '.join(tools)}")
    for user in ([], ["--map-root-user"]):
        unshare = ["unshare", "--net", "--mount", *user]
        if subprocess.run([*unshare, "true"], capture_output=True, check=False).returncode == 0:
            script = 'ip link set lo up && exec "$@"'
            command = [*unshare, "sh", "-c", script, "sh", sys.executable, *sys.argv, INSIDE]
            os.execvpe("unshare", command, {**os.environ, "PATH": PATH})
    skip("this user may not make a network namespace")
