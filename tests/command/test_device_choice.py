"""A device that is absent or not built in is refused, and a job on the CPU loads nothing for the others."""

from devices import SHORT_RUN, DeviceTest
from support import main, parse_json, run


class Absent(DeviceTest):
    def check(self, device, **hiding):
        for devices in ([device], ["cpu", device]):
            with self.subTest(devices):
                job = self.attempt(
                    "train", *SHORT_RUN, "--out", self.scratch / "out", devices=devices, env=hiding
                )
                self.refused(job, f"the device {device} was asked for, but")
                self.assertRegex(job.stderr, "this build has no|finds no GPU|no OpenCL driver here")
                self.assertNotIn("step", job.stderr + job.stdout)
                self.assertFalse((self.scratch / "out" / "model.safetensors").exists())

    def test_cuda(self):
        self.check("cuda", CUDA_VISIBLE_DEVICES="-1")

    def test_opencl(self):
        self.check("opencl", OCL_ICD_VENDORS=str(self.scratch))

    def test_a_misspelt_one(self):
        job = run("train", *SHORT_RUN, "--device cdua")
        self.assertEqual(job.returncode, 2)
        self.assertIn("cpu, cuda or opencl", job.stderr)

    def test_it_can_still_be_planned_for(self):
        plan = parse_json(self.succeed("plan --json --ranks 8", *SHORT_RUN, devices=["cuda"]).stdout)
        self.assertIn("on cuda", plan["layout"])
        self.assertGreater(plan["device_mib"], 0)


class OnTheCpu(DeviceTest):
    def test_no_drivers_are_loaded(self):
        loaded = self.succeed("train", *SHORT_RUN, devices=["cpu"], env={"LD_DEBUG": "files"}).stderr
        self.assertIn("libstarpu", loaded)
        self.assertNotRegex(loaded, r"libcuda\.|libcublas|libcudnn|libnccl|libclblast|libpocl|libLLVM")


if __name__ == "__main__":
    main()
