"""dequantized/ and export/config.json, which depend on files beside the model."""

import concurrent.futures
import math
import os
import stat

import harness
from samples import Tensor, compress, gguf, noise
from samples.quantised import fp8, gptq

WEIGHT = "dequantized/raw/p.weight.bin"


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


class Derived(harness.Case):
    def save(self, model):
        for name, data in model.files().items():
            self.write("new", data).rename(self.src / name)

    def test_good_a_model_directory_without_files(self):
        self.save(fp8())
        with self.mount() as point:
            parent = point / "model.safetensors"
            self.assertEqual(
                set(os.listdir(parent / "dequantized")), set(os.listdir(parent)) - {"files", "dequantized"}
            )
            self.assert_model(parent / "dequantized", {"p.weight": fp8().weight})
            for model in parent, parent / "dequantized":
                self.assertEqual(os.listdir(model / "export"), ["model.safetensors", "config.json"])

    def test_good_settings_change_only_what_depends_on_them(self):
        model = gptq()
        self.save(model._replace(settings=None))
        with self.mount(self.src / "model.safetensors") as point:
            own = [point / name for name in ("model.json", "raw/p.scales.bin", "export/model.safetensors")]
            before = [path.stat()[:2] for path in own]
            self.assert_warning(point / "dequantized", "no settings")
            self.assert_absent(point / "export/config.json")

            config = self.write("config.json.zst", compress(model.files()["config.json"], "zstd"))
            self.assert_soon((point / WEIGHT).exists)
            self.assert_soon((point / "export/config.json").exists)
            self.assertEqual((point / WEIGHT).read_bytes(), model.weight.data)
            self.assertEqual((point / "export/config.json").read_bytes(), model.files()["config.json"])

            config.chmod(0o600)
            private = [point / name for name in ("dequantized", WEIGHT, "export/config.json")]
            self.assert_soon(lambda: [mode(path) for path in private] == [0o500, 0o400, 0o400])
            self.assertEqual([path.stat()[:2] for path in own], before)

    def test_good_a_new_open_sees_a_change(self):
        first, second = fp8((4, 16)), fp8((3, 13))
        self.save(first)
        with self.mount() as point:
            weight = point / "model.safetensors" / WEIGHT
            self.assertEqual(weight.read_bytes(), first.weight.data)
            self.write("config.json", second.files()["config.json"])
            self.assertEqual(weight.read_bytes(), second.weight.data)
            self.save(gptq())
            self.assertEqual(weight.read_bytes(), gptq().weight.data)
            with weight.open("rb"):
                (self.src / "model.safetensors").unlink()
                self.assert_soon(lambda: os.listdir(point) == [".tensorfs", "config.json"])

    def test_good_no_config_beside_names_that_it_does_not_describe(self):
        self.write("config.json", b"{}")
        self.write("m.gguf", gguf.encode(gguf.layer(0)))
        with self.mount() as point:
            self.assertEqual(os.listdir(point / "m.gguf/export"), ["model.safetensors"])

    def test_bad_a_damaged_config_harms_only_what_needs_it(self):
        self.save(fp8()._replace(settings=None))
        self.write("config.json.gz", compress(b"{}" * 999, "gzip")[:20])
        with self.mount(self.src / "model.safetensors") as point:
            self.assertIn("config.json", os.listdir(point / "export"))
            self.assert_eio(point / "export/config.json")
            self.assert_fault(point / "dequantized", "^config.json")
            self.assert_model(point, fp8().parts)

    def test_good_one_row_of_a_transposed_layer_reads_a_part_of_it(self):
        parts = {"p.qweight": ("I32", 256, 16384), "p.qzeros": ("I32", 1, 2048), "p.scales": ("F32", 1, 16384)}
        model = gptq()._replace(parts={k: Tensor(t, [r, c], bytes(4 * r * c)) for k, (t, r, c) in parts.items()})
        self.save(model.with_settings(group_size=-1))
        with self.mount(self.src / "model.safetensors") as point:
            self.assertEqual(harness.read_at(point / WEIGHT, 1 << 26, 8), bytes(8))
            self.assertLess(self.stats(point)["source_bytes_read"], 4 << 20)

    def test_good_a_small_cache_decodes_a_transposed_layer_in_few_passes(self):
        layers = {
            "mxfp4": {"p.weight_blocks": ("U8", 2, 2048, 64, 16), "p.weight_scales": ("U8", 2, 2048, 64)},
            "awq": {"p.qweight": ("I32", 2048, 512), "p.qzeros": ("I32", 16, 512), "p.scales": ("F32", 16, 4096)},
        }
        for method, shapes in layers.items():
            parts = {k: Tensor(t, s, bytes(math.prod(s) * (1 if t == "U8" else 4))) for k, (t, *s) in shapes.items()}
            files = gptq()._replace(parts=parts, settings={"quant_method": method, "bits": 4}).files()
            self.write("config.json", files["config.json"])
            source = self.write("m.safetensors.zst", compress(files["model.safetensors"], "zstd"))
            with self.mount(source, "cache_size=1M,cache_dir=none") as point:
                self.assertTrue((point / WEIGHT).read_bytes() == bytes(32 << 20))
                self.assertLess(self.stats(point)["bytes_decoded"], 8 * len(files["model.safetensors"]))

    def test_good_many_readers_of_transposed_layers_stay_near_the_cache(self):
        shapes = {"qweight": ("I32", 1024, 1024), "qzeros": ("I32", 1, 128), "scales": ("F32", 1, 1024)}
        layer = {k: Tensor(t, [r, c], noise(4 * r * c)) for k, (t, r, c) in shapes.items()}
        parts = {f"l{n}.{k}": part for n in range(24) for k, part in layer.items()}
        files = gptq()._replace(parts=parts).with_settings(group_size=-1).files()
        self.write("config.json", files["config.json"])
        source = self.write("m.safetensors.zst", compress(files["model.safetensors"], "zstd"))
        with self.mount(source, "cache_size=8M,threads=2") as point:
            paths = list((point / "dequantized/raw").iterdir())
            with concurrent.futures.ThreadPoolExecutor(len(paths)) as pool:
                starts = set(pool.map(lambda path: harness.read_at(path, 0, 4096), paths))
            self.assertEqual((len(paths), len(starts)), (24, 1))
            if not harness.SANITIZED:
                self.assertLess(harness.resident_bytes(self.daemon, "VmHWM"), (8 + 64) << 20)


if __name__ == "__main__":
    harness.main()
