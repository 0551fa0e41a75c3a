"""What the tests of single formats ask of the commands."""

import json

import harness


class Case(harness.Case):
    def write_all(self, files, folder=""):
        for name, data in files.items():
            self.write(f"{folder}/{name}".lstrip("/"), data)
        return self.src / folder

    def cat(self, source, path, **options):
        return self.run_tensorfs("cat", source, path, **options).stdout

    def models(self, source, status=0):
        return {
            model["path"]: model
            for model in json.loads(self.run_tensorfs("check", "--json", source, status=status).stdout)
        }

    def assert_tensors(self, source, tensors, **options):
        listed = json.loads(self.run_tensorfs("ls", "--json", source, **options).stdout)
        found = {meta["name"]: (meta["dtype"], meta["shape"]) for meta in listed}
        self.assertEqual(found, {name: (tensor.dtype, tensor.shape) for name, tensor in tensors.items()})
        out = self.tmp / "out"
        self.run_tensorfs("extract", "--force", source, out, **options)
        for name, tensor in tensors.items():
            self.assertTrue((out / f"{name}.bin").read_bytes() == tensor.data, f"{source}: {name} differs")

    def assert_damaged(self, source, pattern, intact=None, lost=()):
        self.assertRegex(self.run_tensorfs("check", source, status=1).stdout.decode(), pattern)
        for name, tensor in (intact or {}).items():
            self.assertTrue(self.cat(source, f"raw/{name}.bin", status=None) == tensor.data, f"{name} differs")
        for name in lost:
            self.assertEqual(json.loads(self.cat(source, f"meta/{name}.json", status=None))["name"], name)
            self.assertEqual(self.cat(source, f"raw/{name}.bin", status=1), b"")
