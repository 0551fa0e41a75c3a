"""Seeded mutation of every parser's input, and injected failure of every allocation and read."""

import subprocess

import harness
import samples
from fuzz import seeds
from samples import archive, quantised
from samples.safetensors import encode

ROUNDS = {
    "directory.dcp": 8,
    "directory.onnx": 8,
    "directory": 40,
    "seek_index": 40,
    "stream": 60,
    "zstd_entry": 60,
    "zstd_scan": 60,
}


class Robustness(harness.Case):
    def drive(self, program, *args, **env):
        command = [harness.BUILD / "tests" / program, *map(str, args)]
        done = subprocess.run(command, capture_output=True, text=True, env=self.env | env, timeout=harness.TIME_LIMIT)
        self.assertEqual(done.returncode, 0, f"{args[-1]}: {done.stdout}{done.stderr}")
        return done.stdout

    def test_mutations(self):
        for run in seeds.write(self.src):
            target, _, variant = run.partition(".")
            rounds, files = ROUNDS.get(run, ROUNDS.get(target, 500)), sorted((self.src / run).iterdir())
            output = self.drive(f"fuzz/{target}", rounds, *files, FUZZ_FORMAT=variant, TMPDIR=str(self.tmp))
            self.assertEqual(int(output), (rounds + 1) * len(files))

    def test_injected_failures(self):
        for sample in samples.write_all(self.src):
            stem = sample.name.split(".")[0]
            first = self.src / (sample.source or sample.name)
            if not first.exists():
                first = min(self.src.glob(f"{stem}[-.]*"))
            print(sample.name, self.drive("support/faults", first), end="")

    def test_injected_failures_with_settings(self):
        for name, data in quantised.every_scheme()["gptq"].files().items():
            self.write(name, data)
        print(self.drive("support/faults", self.src / "model.safetensors"), end="")

    def test_injected_failures_in_pictures(self):
        tensors = {
            "thin": samples.Tensor("U8", [1, 700], bytes(700)),
            "image": samples.Tensor("U8", [8, 700, 1], bytes(5600)),
        }
        print(
            self.drive("support/faults", self.write("m.safetensors", encode(tensors)), WITH_COMPUTED_VIEWS="1"), end=""
        )

    def test_injected_failures_in_archives(self):
        archives = archive.archives()
        for name in ("gnu.nemo", "pax.tgz", "deflated.zip"):
            print(name, self.drive("support/faults", self.write(name, archives[name])), end="")


if __name__ == "__main__":
    harness.main()
