"""Rowbank as it is installed and packaged."""

import json
import re
import shutil
import unittest

from common import BUILD, ROOT, Case, main


class Install(Case):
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


if __name__ == "__main__":
    main()
