"""What nvcc makes of the kernels, for each architecture that is built by default."""

import re
import subprocess
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import COMMAND, main

ARCHITECTURES = ("sm_80", "sm_90")

# These read whole tensors at the memory's speed.
STREAMING = [
    *("add", "copy", "move_block", "dropout", "rope", "foreach_update"),
    *("look_up", "scatter", "clear_rows", "sum_columns", "sum_in_groups", "sum_pieces"),
    *("cross_entropy", "cross_entropy_backward", "cross_entropy_fold"),
    *(
        f"{operation}_{way}"
        for operation in ("gelu", "gelu_tanh", "norm", "pairwise", "softmax", "swiglu", "unary")
        for way in ("forward", "backward")
    ),
]
WRITE_ONLY_SUMS = {"cross_entropy_fold", "sum_columns", "sum_in_groups"}

# These make or read the few totals that the host has as doubles.
WITH_DOUBLES = {"muon_normalise", "seed", "sum_terms", "tally"}


def compile_for(architecture):
    """Returns each kernel's PTX, and what the assembler says of it."""
    with tempfile.TemporaryDirectory() as folder:
        words = [
            "nvcc",
            "-arch",
            architecture,
            "--fmad=false",
            "-Werror",
            "all-warnings",
            "--cubin",
            "--keep",
            "-Xptxas",
            "-v",
            "-x",
            "cu",
        ]
        source = COMMAND.resolve().parent / "codelets/accelerator/kernels.txt"
        log = subprocess.run([*words, source], cwd=folder, capture_output=True, text=True, check=True).stderr
        ptx = next(Path(folder).glob("*.ptx")).read_text()
    bodies = dict(re.findall(r"\.entry (\w+)\((.*?)^}", ptx, re.DOTALL | re.MULTILINE))
    return bodies, dict(re.findall(r"Function properties for (\w+)\s+(.*)", log))


class Compiled(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        with ThreadPoolExecutor() as pool:
            cls.compiled = dict(zip(ARCHITECTURES, pool.map(compile_for, ARCHITECTURES), strict=True))

    def test_no_kernel_spills_or_keeps_an_array_in_local_memory(self):
        for architecture, (bodies, reports) in self.compiled.items():
            self.assertGreater(len(bodies), len(STREAMING))
            for kernel in bodies:
                with self.subTest(kernel, architecture=architecture):
                    self.assertEqual(
                        reports[kernel], "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"
                    )

    def test_those_that_stream_move_16_bytes_at_once(self):
        for architecture, (bodies, _) in self.compiled.items():
            for kernel in STREAMING:
                with self.subTest(kernel, architecture=architecture):
                    self.assertTrue(re.search(r"\bld\.global[.\w]*\.v4\.[ubf]32", bodies[kernel]))
                    if kernel not in WRITE_ONLY_SUMS:
                        self.assertTrue(re.search(r"\bst\.global[.\w]*\.v4\.[ubf]32", bodies[kernel]))

    def test_rounding_and_sums_use_the_hardware(self):
        for bodies, _ in self.compiled.values():
            self.assertTrue("cvt.rn.bf16x2.f32" in bodies["norm_forward"])
            self.assertTrue("shfl.sync" in bodies["norm_forward"])

    def test_they_build_without_a_warning_for_a_smaller_multiprocessor(self):
        self.assertIn("cross_entropy", compile_for("sm_86")[1])

    def test_only_totals_are_fp64(self):
        for bodies, _ in self.compiled.values():
            self.assertEqual({kernel for kernel, body in bodies.items() if ".f64" in body}, WITH_DOUBLES)


if __name__ == "__main__":
    main()
