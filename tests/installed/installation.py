"""Installs the built project into a scratch folder, to be used as a user would."""

import fcntl
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent.parent
BUILD = Path(os.environ.get("SW_TEST_COMMAND", ROOT / "build" / "shardweave")).parent


class InstalledTest(unittest.TestCase):
    """All cases of a class share one installation, and each has a folder to work in."""

    prefix: Path
    env: dict[str, str]

    @classmethod
    def setUpClass(cls) -> None:
        cls.prefix = Path(tempfile.mkdtemp(prefix="shardweave-prefix-"))
        cls.addClassCleanup(shutil.rmtree, cls.prefix)
        cls.env = {k: v for k, v in os.environ.items() if not k.startswith(("SHARDWEAVE_", "MAKE", "MFLAGS"))}
        cls.env["PATH"] = f"{cls.prefix}/bin:{cls.env['PATH']}"
        cls.env["PKG_CONFIG_PATH"] = f"{cls.prefix}/lib/pkgconfig"
        cls.env["CMAKE_PREFIX_PATH"] = str(cls.prefix)
        with (BUILD / "Makefile").open() as lock:  # installing writes the prefix into files of the build
            fcntl.flock(lock, fcntl.LOCK_EX)
            words = ["make", "-s", "-C", str(BUILD), "install", f"prefix={cls.prefix}"]
            subprocess.run(words, env=cls.env, stdout=subprocess.DEVNULL, check=True)

    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="shardweave-test-"))
        self.addCleanup(shutil.rmtree, self.folder)

    def shortDescription(self) -> None:
        """Keeps each case to one line of the log."""

    def shell(self, script: str, **env: str) -> str:
        """Runs it in the case's folder, and returns its standard output."""
        job = subprocess.run(
            ["timeout", "300", "bash", "-euo", "pipefail", "-c", script],
            cwd=self.folder,
            env={**self.env, **env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        self.assertEqual(job.returncode, 0, f"\n{script}\n{job.stdout}{job.stderr}")
        return job.stdout
