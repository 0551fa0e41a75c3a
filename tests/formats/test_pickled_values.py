"""The values of a pickle that are no tensors."""

import json

import harness
from samples import pytorch as pt

W, _ = pt.vector("w")


class Values(harness.Case):
    def summary(self, value, protocol=2):
        return json.loads(self.run_tensorfs("cat", self.write("m.pt", pt.encode(value, protocol)), "model.json").stdout)

    def test_good_they_are_metadata_and_no_warning(self):
        loop = ["x" * 5000]
        loop.append(loop)
        groups = [{"lr": 0.001, "betas": (0.9, 0.999), "fused": None, "params": [0, 1]}]
        value = {
            "model": pt.Call("collections.OrderedDict", entries={"w": W}, state={"_metadata": {"": {"version": 1}}}),
            "epoch": 3,
            "optimizer": {"state": {0: {"exp_avg": W, "step": pt.scalar("<i2", b"\7\0")}}, "param_groups": groups},
            "args": pt.instance("argparse.Namespace", {"dtype": pt.Global("torch.float16"), "tags": {"a"}}),
            "mode": pt.Call("train.Mode", ("steps",)),
            "loop": loop,
            "nothing": None,
            "empty": {},
        }
        wanted = {
            "epoch": 3,
            "optimizer.state.0.step": 7,
            "optimizer.param_groups": json.loads(json.dumps(groups)),
            "args": {"__class__": "argparse.Namespace", "dtype": "torch.float16", "tags": ["a"]},
            "mode": {"__class__": "train.Mode", "__args__": ["steps"]},
            "loop": ["x" * 5000, None],
        }
        for protocol in 2, 4:
            summary = self.summary(value, protocol)
            self.assertEqual((summary["metadata"], summary["warnings"], summary["tensor_count"]), (wanted, [], 2))
        self.assertEqual(self.summary([W, b"\xff\1"], 4)["metadata"], {"1": "ff01"})

    def test_good_diff_finds_one_member(self):
        a, b = (self.write(f"{lr}.pt", pt.encode({"groups": [{"lr": lr, "seed": 1}]})) for lr in (0.1, 0.2))
        report = json.loads(self.run_tensorfs("diff", "--json", a, b, status=1).stdout)
        self.assertEqual(report["metadata"], [{"key": "groups.0.lr", "a": 0.1, "b": 0.2}])

    def test_bad_keyword_arguments_that_are_no_dict(self):
        files = pt.members([W])
        name = next(name for name in files if name.endswith("data.pkl"))
        files[name] = files[name][:-1] + b"ca\nB\n)\x8c\x09some text\x92a."
        summary = json.loads(self.run_tensorfs("cat", self.write("m.pt", pt.pack(files)), "model.json").stdout)
        self.assertEqual(summary["metadata"], {"1": {"__class__": "a.B", "__kwargs__": "some text"}})

    def test_bad_endless_values_spoil_no_tensor(self):
        wide, deep = ["x" * 1000], []
        for _ in range(25):
            wide = [wide, wide]
        for _ in range(100):
            deep = [deep]
        for value in wide, deep:
            summary = self.summary({"v": value, "w": W, "epoch": 1})
            self.assertEqual((summary["metadata"], summary["tensor_count"]), ({"epoch": 1}, 1))
            self.assertIn("left out of the metadata", summary["warnings"][0])
            self.run_tensorfs("check", self.src / "m.pt")
            alone = self.write("alone.pt", pt.encode({"v": value}))
            self.run_tensorfs("diff", alone, alone, status=2)


if __name__ == "__main__":
    harness.main()
