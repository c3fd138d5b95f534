"""Rowbank as it is installed and packaged."""

import json
import re
import shutil
import unittest
from pathlib import Path

from common import BUILD, ROOT, Case, main

# The headers of the C and C++ runtimes ask for no notice in a program that is compiled with them.
RUNTIME = re.compile(r"libc6-dev|linux-libc-dev|lib(gcc|stdc\+\+|clang-common)-\d+-dev")
CLIENT = "(core|proto|net|client/(api|batch|engine|formats|io|ops|transfer))/"
PROGRAMS = f"{CLIENT}|(storage|server|client/cli)/"


class Install(Case):
    def packages_compiled_into(self, folders: str) -> set[str]:
        """Returns the Debian packages whose headers the compiler has read for those folders."""
        headers = set()
        for record in self.run_command("ninja", "-C", BUILD, "-t", "deps").stdout.split("\n\n"):
            if re.match(folders, record):
                headers.update(re.findall(r"^ +(/usr/include/.*)", record, re.MULTILINE))
        paths = {Path(header).resolve() for header in headers}
        owners = self.run_command("dpkg-query", "--search", *paths).stdout
        packages = set(re.findall(r"^[^:\n]+", owners, re.MULTILINE))
        return {package for package in packages if not RUNTIME.fullmatch(package)}

    def assert_has_licences(self, deb: Path, folders: str) -> None:
        self.run_command("dpkg-deb", "--extract", deb, self.tmp / "files")
        text = (self.tmp / "files/usr/share/doc" / deb.name.split("_")[0] / "copyright").read_text()
        packages = self.packages_compiled_into(folders)
        self.assertEqual(set(re.findall(r"^Debian package: (\S+)", text, re.MULTILINE)), packages)
        files = [Path("/usr/share/doc", package, "copyright") for package in packages]
        files += map(Path, re.findall(r"/usr/share/common-licenses/[\w.-]*\w", text))
        self.assertEqual([file for file in files if file.read_text() not in text], [])

    def test_another_project_finds_the_client_and_trains_with_it(self):
        staged, prefix = self.tmp / "staged", self.tmp / "moved elsewhere"
        self.run_command("cmake", "--install", BUILD, "--prefix", staged)
        staged.rename(prefix)
        self.assertEqual([path.name for path in (prefix / "include").iterdir()], ["rowbank"])
        for path in prefix.rglob("*.cmake"):
            self.assertNotIn(str(ROOT), path.read_text())

        project, build = ROOT / "tests/programs/consumer", self.tmp / "build"
        self.run_command(
            "cmake", "-GNinja", "-S", project, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}"
        )
        self.run_command("cmake", "--build", build)

        self.start_server(prefix / "bin")
        self.run_command(build / "consumer", self.address)
        got = self.run_command(prefix / "bin/rowbank", "get", "users", "7", "--json")
        self.assertEqual(json.loads(got.stdout)["rows"], [{"id": 7, "values": [-0.5, 2]}])

    @unittest.skipUnless(shutil.which("dpkg-shlibdeps"), "needs dpkg-dev")
    def test_debian_packages_hold_the_product_and_name_what_it_needs(self):
        self.run_command("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", self.tmp)
        (programs,) = self.tmp.glob("rowbank_*.deb")
        (library,) = self.tmp.glob("librowbank-dev_*.deb")

        files = self.run_command("dpkg-deb", "--contents", programs).stdout
        self.assertEqual(
            sorted(re.findall(r" \./(\S*[^/\s])$", files, re.MULTILINE)),
            [
                "etc/default/rowbank-server",
                "usr/bin/rowbank",
                "usr/bin/rowbank-credentials",
                "usr/bin/rowbank-server",
                "usr/lib/systemd/system/rowbank-server.service",
                "usr/lib/sysusers.d/rowbank.conf",
                "usr/share/doc/rowbank/copyright",
                "usr/share/rowbank/alerts.yml",
                "usr/share/rowbank/dashboard.json",
            ],
        )
        depends = self.run_command("dpkg-deb", "--field", programs, "Depends").stdout
        for needed in ("libabsl", "libgrpc++", "libhwy", "libjemalloc", "librocksdb"):
            self.assertIn(needed, depends)
        self.assertNotIn("-dev", depends)

        files = self.run_command("dpkg-deb", "--contents", library).stdout
        for needed in ("include/rowbank/bank.h", "librowbank_client.a", "rowbank-config.cmake"):
            self.assertIn(needed, files)
        depends = self.run_command("dpkg-deb", "--field", library, "Depends").stdout
        listed = (ROOT / "scripts/packages.txt").read_text().split()
        for package in depends.strip().split(", "):
            self.assertIn(package, listed)

        self.assert_has_licences(programs, PROGRAMS)
        self.assert_has_licences(library, CLIENT)

    def test_a_library_that_no_debian_package_owns_is_named_as_missing(self) -> None:
        (self.tmp / "zlib.h").touch()  # Debian has a file of that name too.
        run = self.run_command(ROOT / "cmake/licenses.sh", f"zlib={self.tmp}/zlib.h")
        for output in (run.stdout, run.stderr):
            self.assertIn(f"Missing: zlib ({self.tmp}/zlib.h)", output)
        self.assertNotIn("Debian package: ", run.stdout)

    def test_without_dpkg_every_licence_is_named_as_missing(self) -> None:
        for tool in ("bash", "cat", "grep", "sort"):
            (self.tmp / tool).symlink_to(shutil.which(tool))
        libraries = ("zlib=/usr/include/zlib.h", "libzip=/usr/include/zip.h")
        run = self.run_command(ROOT / "cmake/licenses.sh", *libraries, env={"PATH": self.tmp})
        for output in (run.stdout, run.stderr):
            self.assertEqual(re.findall(r"Missing: (\S+)", output), ["zlib", "libzip"])


if __name__ == "__main__":
    main()
