"""The harness's assertions about a model's directory, for paths below `src`, with no mount."""

import json

from formats import commands


class Case(commands.Case):
    def show(self, path, status=None):
        """Runs `cat` on what a mount of `src` would have at this path below it."""
        source = next((parent for parent in path.parents if parent.is_file()), self.src)
        return self.run_tensorfs("cat", source, path.relative_to(source), status=status)

    def read(self, path, status=None):
        return self.show(path, status).stdout

    def json(self, path):
        return json.loads(self.read(path))

    def has(self, path):
        return self.show(path).returncode != 2

    def assert_model(self, model, tensors):
        self.assertEqual(self.read(model / "errors.txt"), b"")
        self.assert_tensors(model, tensors, status=None)

    def assert_fault(self, model, pattern):
        self.assertRegex(self.read(model / "errors.txt").decode(), pattern)

    def assert_eio(self, path):
        self.assertEqual(self.read(path, status=1), b"")

    def assert_refused(self, cases, suffix):
        """Each file has no tensors, and a fault that fits its pattern."""
        folder = self.write_all({f"{number}{suffix}": data for number, (data, _) in enumerate(cases)}, "refused")
        models = self.models(folder, status=1)
        for number, (_, pattern) in enumerate(cases):
            with self.subTest(pattern):
                self.assertRegex("\n".join(models[f"{number}{suffix}"]["errors"]), pattern)
                self.assertEqual(models[f"{number}{suffix}"]["tensor_count"], 0)
