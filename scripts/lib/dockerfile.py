"""Usage: dockerfile.py DOCKERFILE ROOTS

Runs a Dockerfile's steps with chroot, from the current folder. ROOTS has a folder for each base
image, and gets one for each stage, with the stage's variables beside it in STAGE.env.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

WITHOUT_EFFECT = ("CMD", "EXPOSE", "HEALTHCHECK", "VOLUME")
# A cache of the machine's compiler saves minutes, and changes no result.
CCACHE = Path.home() / ".cache/ccache"
CCACHE_HASHES = ("LANG", "LC_ALL", "LC_CTYPE", "LC_MESSAGES")
IN_ROOT = """root=$1; cache=$2; shift 2
mount --rbind /dev "$root/dev" && mount --rbind /proc "$root/proc" &&
if [ -d "$cache" ]; then mkdir -p "$root/ccache" && mount --bind "$cache" "$root/ccache"; fi &&
exec chroot "$root" "$@"
"""


def copy_context(folder: Path) -> None:
    """By a .dockerignore that first excludes everything, and has no other wildcard."""
    lines = Path(".dockerignore").read_text().splitlines()
    first, *rules = (line for line in lines if not line.startswith("#"))
    if first != "*":
        sys.exit(".dockerignore must begin with *")
    folder.mkdir()
    for rule in rules:
        if rule.startswith("!"):
            subprocess.run(["cp", "-a", "--parents", rule[1:], folder], check=True)
        else:
            shutil.rmtree(folder / rule)


class Stage:
    def __init__(self, roots: Path, name: str, parent: "Stage | Path") -> None:
        self.root = roots / name
        inherited = parent if isinstance(parent, Stage) else None
        self.folder: str = inherited.folder if inherited else "/"
        self.user: str = inherited.user if inherited else "0:0"
        self.variables: list[str] = list(inherited.variables) if inherited else []
        source = parent.root if isinstance(parent, Stage) else parent
        subprocess.run(["cp", "-a", source, self.root], check=True)

    def path(self, inside: str) -> Path:
        return self.root / Path(self.folder, inside).relative_to("/")

    def run(self, command: str) -> None:
        own = ["PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root", "CCACHE_DIR=/ccache"]
        own += [f"{name}={os.environ[name]}" for name in CCACHE_HASHES if name in os.environ]
        start = ["env", "-i", "-C", self.folder, *own, *self.variables, "sh", "-c", command]
        user, group = self.user.split(":")
        start = ["setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups", *start]
        enter = ["unshare", "--mount", "sh", "-c", IN_ROOT, "sh", str(self.root), str(CCACHE)]
        subprocess.run([*enter, *start], check=True, stdin=subprocess.DEVNULL)

    def copy(self, origin: Path, source: str, target: str) -> None:
        found = [origin] if source == "." else list(origin.glob(source.lstrip("/")))
        if not found:
            sys.exit(f"COPY finds no {source}")
        place = self.path(target)
        (place if target.endswith("/") else place.parent).mkdir(parents=True, exist_ok=True)
        for path in found:
            subprocess.run(["cp", "-a", f"{path}/." if path.is_dir() else path, place], check=True)


def main() -> None:
    dockerfile, roots = Path(sys.argv[1]), Path(sys.argv[2])
    context = roots / "context"
    copy_context(context)
    stages: dict[str, Stage] = {}
    for line in dockerfile.read_text().replace("\\\n", "").splitlines():
        if not line or line.startswith("#"):
            continue
        print(f"==> {line}", flush=True)
        step, *words = line.split()
        if step == "FROM":
            parent, _, name = words
            stage = stages[name] = Stage(roots, name, stages.get(parent, roots / parent))
        elif step == "RUN":
            stage.run(line.removeprefix(step))
        elif step == "COPY":
            other = words[0].removeprefix("--from=")
            stage.copy(stages[other].root if len(words) == 3 else context, *words[-2:])
        elif step == "WORKDIR":
            stage.folder = words[0]
            stage.path(".").mkdir(exist_ok=True)
        elif step == "USER":
            stage.user = words[0]
        elif step == "ENV":
            stage.variables += words
        elif step not in WITHOUT_EFFECT:
            sys.exit(f"{step} is not supported")
        (roots / f"{stage.root.name}.env").write_text("\n".join(stage.variables))


if __name__ == "__main__":
    main()
