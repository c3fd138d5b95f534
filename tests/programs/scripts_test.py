"""How the scripts install packages, and what the linter remembers."""

import json
import os
import shutil
import sys
import unittest

from common import ROOT, Case, main


class Packages(Case):
    """The scripts run with a PATH that has no CMake, and at most a stand-in for apt."""

    def setUp(self):
        super().setUp()
        for tool in ("awk", "bash", "cat", "dirname", "env", "sed"):
            (self.tmp / tool).symlink_to(shutil.which(tool))

    def add_tool(self, name, body):
        (self.tmp / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.tmp / name).chmod(0o755)

    def add_apt(self, missing):
        self.add_tool("dpkg-query", f'case "$4" in {missing}) exit 1;; esac; printf installed')
        self.add_tool("apt-get", f'echo "$*" >> {self.tmp}/calls')
        self.add_tool("sudo", 'exec "$@"')

    def script(self, name, *arguments):
        path = ROOT / "scripts" / name
        return self.run_command(path, *arguments, status=1, env={"PATH": self.tmp}).stderr

    def test_without_apt_the_packages_are_named(self):
        said = self.script("demo")
        for package in ("no apt", "librocksdb-dev", "libgrpc++-dev", "dict-gcide"):
            self.assertIn(package, said)

    def test_only_what_is_missing_is_installed(self):
        self.add_apt("libhwy-dev|ninja-build")
        self.script("build")
        update, install = (self.tmp / "calls").read_text().splitlines()
        self.assertRegex(update, "^update")
        self.assertRegex(install, r"^install( -\S+)* \S+=\d+ libhwy-dev ninja-build$")

    def test_apt_is_left_alone_when_nothing_is_missing(self):
        self.add_apt("nothing")
        self.assertIn("cmake is not installed", self.script("build"))
        self.assertFalse((self.tmp / "calls").exists())

    def test_the_demo_refuses_a_missing_text_before_it_installs(self):
        self.add_apt("*")
        self.assertIn("cannot read the file absent.txt", self.script("demo", "absent.txt"))
        self.assertFalse((self.tmp / "calls").exists())


@unittest.skipUnless(shutil.which("clang-tidy-22"), "needs clang-tidy-22; scripts/lint installs it")
class Tidy(Case):
    def checkout(self, name, function="Twice", flags=""):
        root = self.tmp / name
        (root / "build").mkdir(parents=True)
        shutil.copy(ROOT / ".clang-tidy", root)
        (root / "a.h").write_text(f"inline int {function}(int x) {{ return 2 * x; }}\n")
        (root / "a.cc").write_text('#include "a.h"\n#ifdef BAD\nint* pointer = 0;\n#endif\n')
        command = f"/usr/bin/c++ -std=c++20 {flags} -I{root} -c {root}/a.cc"
        entry = {"directory": f"{root}/build", "command": command, "file": f"{root}/a.cc"}
        (root / "build/compile_commands.json").write_text(json.dumps([entry]))
        return root

    def tidy(self, root, file="a.cc", status=0):
        return self.run_command(
            *(sys.executable, ROOT / "scripts/lib/tidy.py", "--jobs=1", file),
            *("--clang-tidy=clang-tidy-22", "--clang-scan-deps=clang-scan-deps-22"),
            status=status,
            cwd=root,
            env={**os.environ, "XDG_CACHE_HOME": self.tmp / "cache"},
        ).stdout

    def test_a_clean_result_serves_another_checkout(self):
        self.assertIn("1 to lint", self.tidy(self.checkout("first")))
        self.assertIn("0 to lint, 1 unchanged", self.tidy(self.checkout("second")))

    def test_a_changed_header_flag_or_configuration_is_linted_again(self):
        self.tidy(self.checkout("clean"))
        self.assertIn("twice", self.tidy(self.checkout("header", function="twice"), status=1))
        self.assertIn("nullptr", self.tidy(self.checkout("flag", flags="-DBAD"), status=1))
        root = self.checkout("configuration")
        config = root / ".clang-tidy"
        config.write_text(config.read_text().replace("Case: CamelCase", "Case: lower_case"))
        self.assertIn("Twice", self.tidy(root, status=1))

    def test_a_finding_is_reported_every_time_also_when_its_header_is_named(self):
        root = self.checkout("bad", function="twice")
        for file in ("a.cc", "a.cc", "a.h"):
            self.assertIn("twice", self.tidy(root, file, status=1))


if __name__ == "__main__":
    main()
