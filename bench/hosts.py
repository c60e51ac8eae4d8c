"""Takes test hosts down and brings them back. It is for scripts that run under tests/hosts."""

import os
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

HOSTS = ["host0", "host1", "host2"]


@dataclass(frozen=True)
class Process:
    host: str
    pid: int
    parent: int
    words: list[str]


def processes_on(host: str) -> list[Process]:
    found = []
    for pid in map(int, subprocess.check_output(["ip", "netns", "pids", host]).split()):
        with suppress(OSError):
            parent = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
            found.append(Process(host, pid, parent, Path(f"/proc/{pid}/cmdline").read_text().split("\0")))
    return found


class Cluster:
    """With `ssh`, each host runs a server, so the processes there do not descend from their launcher."""

    def __init__(self, ssh: bool) -> None:
        self.down: set[str] = set()
        self.servers: dict[str, subprocess.Popen[bytes]] = {}
        self.keys = tempfile.TemporaryDirectory(prefix="shardweave-bench-") if ssh else None
        if self.keys:
            key = f"{self.keys.name}/key"
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
            Path(self.keys.name, "known").write_text(f"* {Path(f'{key}.pub').read_text()}")
            Path("/run/sshd").mkdir()  # the hosts' /run is their own
            agent = f"ssh -F none -i {key} -o UserKnownHostsFile={self.keys.name}/known"
            os.environ.update(OMPI_MCA_plm_rsh_agent=agent)
            for host in HOSTS[1:]:
                self.start_server(host)

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        for host in HOSTS[1:]:
            self.take_down(host, keeps_processes=False)
        if self.keys:
            self.keys.cleanup()

    def start_server(self, host: str) -> None:
        if not self.keys or (host in self.servers and self.servers[host].poll() is None):
            return
        key, cache = f"{self.keys.name}/key", os.environ["XDG_CACHE_HOME"]
        options = f"-o AuthorizedKeysFile={key}.pub -o StrictModes=no -o PasswordAuthentication=no"
        server = f"exec /usr/sbin/sshd -D -f /dev/null -h {key} {options} -o SetEnv=XDG_CACHE_HOME={cache}"
        self.servers[host] = subprocess.Popen(["/run/hosts", "--on", host, server])

    def ranks(self) -> list[Process]:
        return [
            process for host in HOSTS for process in processes_on(host) if process.words[1:2] == ["train"]
        ]

    def take_down(self, host: str, keeps_processes: bool) -> None:
        subprocess.run(["ip", "-n", host, "link", "set", "eth0", "down"], check=True)
        self.down.add(host)
        for process in [] if keeps_processes else processes_on(host):
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)

    def bring_back(self) -> None:
        for host in self.down:
            subprocess.run(["ip", "-n", host, "link", "set", "eth0", "up"], check=True)
            self.start_server(host)
        self.down.clear()

    def await_leftovers(self, limit_s: float) -> list[str]:
        """Names the processes, other than this one and the servers, that have not ended within the limit."""
        ours = {os.getpid(), *(server.pid for server in self.servers.values())}
        deadline = time.monotonic() + limit_s
        while True:
            everyone = [process for host in HOSTS for process in processes_on(host)]
            left = [f"{p.words[0]} on {p.host}" for p in everyone if p.pid not in ours]
            if not left or time.monotonic() > deadline:
                return left
            time.sleep(0.2)
