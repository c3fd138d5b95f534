"""How the scripts install packages, and what the linters find and remember."""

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

    def tidy(self, root, files="a.cc", status=0):
        return self.run_command(
            *(sys.executable, ROOT / "scripts/lib/tidy.py", "--jobs=1", *files.split()),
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

    def unity_checkout(self, name, first, second):
        """Two sources that the build compiles together."""
        root = self.checkout(name)
        (root / "a.h").write_text("#pragma once\n" + (root / "a.h").read_text())
        (root / "a.cc").write_text(f'#include "a.h"\n{first}\n')
        (root / "b.cc").write_text(f'#include "a.h"\n{second}\n')
        unity = root / "build/Unity/unity_0_cxx.cxx"
        unity.parent.mkdir()
        unity.write_text(f'#include "{root}/a.cc"\n#include "{root}/b.cc"\n')
        database = root / "build/compile_commands.json"
        database.write_text(database.read_text().replace(f"{root}/a.cc", str(unity)))
        return root

    def test_sources_that_are_built_together_are_remembered_one_by_one(self):
        root = self.unity_checkout("clean", "int one = Twice(1);", "int two = Twice(2);")
        self.assertIn("2 to lint", self.tidy(root, "a.cc b.cc"))
        (root / "b.cc").write_text("int three = 3;\n")
        self.assertIn("1 to lint, 1 unchanged", self.tidy(root, "a.cc b.cc"))

    def test_sources_that_are_built_together_hide_no_finding(self):
        using = "#include <utility>\nusing std::swap;\n"
        swaps = using + "void Swap(int& x, int& y) { swap(x, y); }"
        local = "namespace { int Local() { return 1; } }\nint one = Local();"
        for i, (first, second, where, what) in enumerate(
            [
                ("", "int* pointer = 0;", "b.cc:2:", "modernize-use-nullptr"),
                ('#include "a.h"', "", "a.cc:2:", "readability-duplicate-include"),
                (using, swaps, "a.cc:3:", "misc-unused-using-decls"),
                (swaps, using, "b.cc:3:", "misc-unused-using-decls"),
                (local, "int two = Local();", "b.cc:2:", "undeclared identifier 'Local'"),
            ]
        ):
            with self.subTest(what):
                root = self.unity_checkout(str(i), first, second)
                self.assert_says(self.tidy(root, "a.cc b.cc", status=1), where, what)


class Layers(Case):
    """The check of includes, on a copy of the folders' real CMakeLists.txt files and headers."""

    def setUp(self):
        super().setUp()
        for top in ("core", "proto", "net", "storage", "client", "server"):
            for pattern in ("CMakeLists.txt", "*.h", "*.proto"):
                for path in (ROOT / top).rglob(pattern):
                    copy = self.tmp / path.relative_to(ROOT)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(path, copy)

    def check(self, file, included, status):
        (self.tmp / file).write_text(f"#include <string>\n#include {included}\n")
        command = (sys.executable, ROOT / "scripts/lib/layers.py", file)
        return self.run_command(*command, status=status, cwd=self.tmp).stdout

    def test_a_folder_may_include_what_it_uses_and_what_that_uses(self):
        for included in ("server/shard/shard.h", "storage/store.h", "rowbank/v1/shards.pb.h"):
            self.assertEqual(self.check("server/node/new.cc", f'"{included}"', 0), "")

    def test_an_include_against_the_arrows_is_named(self):
        for folder, included, other in [
            ("storage", '"server/shard/shard.h"', "server/shard"),
            ("storage", '"../server/shard/shard.h"', "server/shard"),
            ("storage", '"rowbank/v1/shards.pb.h"', "proto"),
            ("server/shard", '"server/cluster/state.pb.h"', "server/cluster"),
            ("server/shard", '"server/server.h"', "server"),
            ("net", "<rowbank/bank.h>", "client/include"),
            ("client/engine", '"tests/support/range.h"', "tests/support"),
        ]:
            with self.subTest(included):
                (self.tmp / "tests/support").mkdir(parents=True, exist_ok=True)
                (self.tmp / "tests/support/range.h").touch()
                said = self.check(f"{folder}/new.h", included, 1)
                self.assert_says(said, f"{folder}/new.h:2:", f"{folder} may not use {other};")

    def test_a_cycle_of_folders_is_named(self):
        (self.tmp / "storage/CMakeLists.txt").write_text("rowbank_folder(USES server/catalog)")
        said = self.check("core/new.h", "<vector>", 1)
        self.assert_says(said, "cycle", "storage uses server/catalog")


if __name__ == "__main__":
    main()
