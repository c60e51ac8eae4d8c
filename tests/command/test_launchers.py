"""What `shardweave launch` passes to and from the ranks on another host, with any MPI."""

import os
import shutil
import sys
from pathlib import Path

from launching import STOPPED, LaunchTest, variables_of
from support import TESTS, main
from test_healing import run_on_hosts
from test_resume import GPT2

REMOTE_SHELLS = ("OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent", "HYDRA_LAUNCHER_EXEC")


class AnotherHost(LaunchTest):
    def folder_of(self, rank):
        return Path(f"/proc/{self.rank(rank)}/cwd").readlink()

    def test_it_gets_the_settings_alone_and_may_lack_the_working_folder(self):
        like_ssh = f'#!/bin/sh\nexec env -i PATH="$PATH" HOME={self.scratch} /run/rsh "$@"\n'
        shell = self.write("shell", like_ssh.encode())
        shell.chmod(0o755)
        here = Path(os.environ["SW_TEST_PRIVATE"], "a b'$c")
        here.mkdir()
        Path("/run/folders/host2", here.name).mkdir()
        os.chdir(here)
        self.addCleanup(os.chdir, TESTS)

        env = {"NCCL_SOCKET_IFNAME": "^a,b c=d", "CUDA_VISIBLE_DEVICES": "7", "SOME_SECRET": "x"}
        self.begin("--hosts", "host0:1,host1:1,host2:1", env=env | dict.fromkeys(REMOTE_SHELLS, str(shell)))
        theirs = variables_of(self.rank(1))
        self.assertEqual([theirs.get(name) for name in env], ["^a,b c=d", None, None])
        self.assertEqual([self.folder_of(rank) for rank in range(3)], [here, self.scratch, here])
        self.job.terminate()
        self.assert_ends(STOPPED)

    def test_heartbeats_take_no_part_of_an_unfinished_line(self):
        model = self.copy_model(GPT2.model, weights=False, vocab_size=257, eos_token_id=256, bos_token_id=256)
        shutil.copyfile(TESTS.parent / "demo/tokenizer.json", model / "tokenizer.json")
        words = ["generate", "--model", model, "--prompt", "Hi", "--max-tokens", 8, "--temperature", 0]
        slow = {"SHARDWEAVE_PEER_TIMEOUT": "4", "SHARDWEAVE_DELAY": "forward=40ms"}
        got = self.launch("--hosts", "host1:1", *words, env=slow).stdout
        self.assertEqual(got, self.succeed(*words).stdout)


if __name__ == "__main__":
    sys.exit(main() if "SW_TEST_PRIVATE" in os.environ else run_on_hosts())
