"""PyTorch distributed checkpoints, and safetensors that hold the slices of ranks."""

import hashlib
import json
import pickle
import resource

import harness
from formats import commands
from samples import Tensor, compress, dcp, pytorch, safetensors
from samples.dcp import Piece, encode, encode_slices, slice_name, split, tensor, wholes

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"


def three_ranks():
    return {
        "rows": (tensor("F32", [7, 4]), split([7, 4], 0, 3)),
        "columns": (tensor("BF16", [3, 8]), split([3, 8], 1, 3)),
        "norm": (tensor("F32", [4]), [Piece(0, [0], [4])]),
    }


def only(sharded, *names):
    return {name: sharded[name][0] for name in names}


class Checkpoint(commands.Case):
    def test_good_boxes_of_every_kind(self):
        pinwheel = [([0, 0], [2, 3]), ([0, 3], [3, 2]), ([3, 2], [2, 3]), ([2, 0], [3, 2]), ([2, 2], [1, 1])]
        sharded = three_ranks() | {
            "middle": (tensor("U8", [2, 5, 3]), split([2, 5, 3], 1, 3)[::-1]),
            "few rows": (tensor("F32", [1, 3]), split([1, 3], 0, 3)),
            "pinwheel": (tensor("F32", [5, 5]), [Piece(n % 2, *box, n < 2) for n, box in enumerate(pinwheel)]),
            "scalar": (tensor("F32", []), [Piece(2, [], [])]),
            "empty": (tensor("F32", [0, 3]), [Piece(0, [0, 0], [0, 3])]),
        }
        self.assert_tensors(self.write_all(encode(sharded), "plain") / ".metadata", wholes(sharded))
        few = {"columns": sharded["columns"]}
        self.assert_tensors(self.write_all(encode(few, zstd=True), "zstd") / "__2_0.distcp", wholes(few))

    def test_good_narrow_pieces_of_many_rows(self):
        shapes = {f"w{width}": [19, 40 * width] for width in (1, 2, 4, 8, 16, 17)}
        sharded = {name: (tensor("U8", shape), split(shape, 1, 40)) for name, shape in shapes.items()}
        self.assert_tensors(self.write_all(encode(sharded)) / ".metadata", wholes(sharded))

    def test_good_only_the_data_files_move(self):
        files = encode(three_ranks(), {"step": 7, "run": "é", "betas": (0.9, 0.99)})
        others = {"common.pt": pytorch.encode({}), "a.json": b"{}", "old.metadata": files[".metadata"]}
        self.write_all(files | others | {"other/.metadata": b"\x80\x04of another program"})
        self.assertEqual(set(self.models(self.src)), {"checkpoint.distcp", "common.pt"})
        for name in (".metadata", "a.json", "old.metadata", "other/.metadata"):
            self.assertEqual(self.cat(self.src, name), (self.src / name).read_bytes())
        for name, data in files.items():
            self.assertEqual(self.cat(self.src, f"checkpoint.distcp/files/{name}"), data)
        self.cat(self.src, "__0_0.distcp/model.json", status=2)
        metadata = json.loads(self.cat(self.src, "checkpoint.distcp/model.json"))["metadata"]
        self.assertEqual(metadata, {"step": 7, "run": "é", "version": "1.0.0"})

    def test_good_listing_needs_only_the_metadata(self):
        files = encode(three_ranks(), {"step": 7})
        self.write_all({name: bytes(len(data)) for name, data in files.items()} | {".metadata": files[".metadata"]})
        self.assertEqual(len(json.loads(self.run_tensorfs("ls", "--json", self.src / ".metadata").stdout)), 3)
        self.assert_damaged(self.src / ".metadata", r"__1_0.distcp: the item at offset 0: not the zip", lost=["rows"])

    def test_good_compressed_files_and_copies(self):
        sharded = three_ranks()
        files = encode(sharded)
        for name, program, suffix in ((".metadata", "gzip", "gz"), ("__0_0.distcp", "xz", "xz")):
            files[f"{name}.{suffix}"] = compress(files.pop(name), program)
        files["__1_0.distcp.zst"] = compress(files["__1_0.distcp"], "zstd")
        self.assert_tensors(self.write_all(files) / "__0_0.distcp.xz", wholes(sharded))
        self.assertEqual(self.cat(self.src, "checkpoint.distcp/files/__1_0.distcp.zst"), files["__1_0.distcp.zst"])
        self.assertEqual(list(self.models(self.src)), ["checkpoint.distcp"])

    def test_good_metadata_of_each_rank_with_replicas(self):
        sharded = three_ranks()
        for rank in range(3):
            own = {
                key: (whole, [pieces[rank % len(pieces)]._replace(rank=rank)])
                for key, (whole, pieces) in sharded.items()
            }
            files = encode(own)
            files[f"__{rank}.metadata"] = files.pop(".metadata")
            self.write_all(files)
        self.assert_tensors(self.src / "__1.metadata", wholes(sharded))
        (self.src / "__0_0.distcp").unlink()
        self.assert_damaged(self.src / "__1.metadata", "__0_0.distcp: missing", only(sharded, "norm"), ["rows"])

    def test_bad_a_rank_without_its_metadata(self):
        stages = [{f"layer{rank}": (tensor("F32", [2], rank), [Piece(rank, [0], [2])])} for rank in range(3)]
        files = {}
        for rank, stage in enumerate(stages):
            files |= encode(stage)
            files[f"__{rank}.metadata"] = files.pop(".metadata")
        for lost in ["__2.metadata"], ["__1.metadata", "__1_0.distcp"]:
            folder = self.write_all({name: data for name, data in files.items() if name not in lost}, lost[0])
            self.assert_damaged(folder / "__0.metadata", f"{lost[0]}: missing", wholes(stages[0]))

    def test_good_records_that_the_pickle_shares_or_has_elsewhere(self):
        whole, pieces = tensor("U8", [2, 1100]), split([2, 1100], 1, 1100)
        pieces = [piece._replace(rank=piece.rank % 3) for piece in pieces]
        files, keys, stored = dcp.contents({"w": (whole, pieces)})
        _, _, decoy = dcp.contents({"w": (whole, pieces[::-1])})
        chunks, entries = keys["w"].state["chunks"], list(stored.items())
        for chunk in chunks[5:9]:
            chunk.state["sizes"] = chunks[4].state["sizes"]
        state = {"state_dict_metadata": keys, "storage_data": stored}
        shared = {"plans": [chunks[::7], entries[::5], entries[1][0].state, entries[2][1].state]}
        for protocol, fields in (0, state), (2, state | shared), (4, shared | state), (4, {"old": decoy} | state):
            data = pytorch.dumps(pytorch.instance(f"{dcp.MODULE}.Metadata", fields), protocol)[0]
            self.write_all(files | {".metadata": pickle.PROTO + b"\2" + data})
            self.assertEqual(self.cat(self.src / ".metadata", "raw/w.bin"), whole.data)

    def test_good_in_a_cache_of_compressed_blobs(self):
        sharded = three_ranks()
        snapshot = self.src / f"models--org--name/snapshots/{'a' * 40}"
        for folder, files in {"dcp": encode(sharded, {"step": 7}), "slices": encode_slices(sharded)}.items():
            (snapshot / folder).mkdir(parents=True)
            for name, data in files.items():
                digest = hashlib.sha256(data).hexdigest()
                self.write(f"models--org--name/blobs/{digest}.zst", compress(data, "zstd"))
                (snapshot / folder / name).symlink_to(f"../../../blobs/{digest}")
        self.assert_tensors(snapshot / "dcp/.metadata", wholes(sharded))
        self.assert_tensors(snapshot / "dcp/__1_0.distcp", wholes(sharded))
        self.assert_tensors(snapshot / "slices" / slice_name(1), wholes(sharded))
        self.assertEqual(set(self.models(snapshot)), {"dcp/checkpoint.distcp", "slices/model.safetensors"})
        self.assertEqual(json.loads(self.cat(snapshot, "dcp/checkpoint.distcp/model.json"))["metadata"]["step"], 7)
        self.run_tensorfs("check", self.src)
        (snapshot / "dcp/__1_0.distcp").resolve().with_suffix(".zst").unlink()
        self.assert_damaged(snapshot / "dcp/.metadata", "__1_0.distcp: ", only(sharded, "norm"), ["rows"])

    def test_good_more_ranks_than_descriptors(self):
        sharded = {"w": (tensor("U8", [3, 200]), split([3, 200], 1, 200))}
        limit = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))  # noqa: E731
        self.assert_tensors(self.write_all(encode(sharded)) / ".metadata", wholes(sharded), preexec_fn=limit)

    def test_bad_a_lost_rank_harms_only_its_tensors(self):
        sharded = three_ranks()
        source = self.write_all(encode(sharded)) / ".metadata"
        path = self.src / "__1_0.distcp"
        path.write_bytes(path.read_bytes()[:-1])
        self.assert_damaged(source, "__1_0.distcp: truncated", only(sharded, "norm", "rows"), ["columns"])
        path.unlink()
        self.assert_damaged(
            source, r"DAMAGED.*\n  __1_0.distcp: missing.*\n$", only(sharded, "norm"), ["columns", "rows"]
        )

    def test_bad_boxes_that_do_not_fill_the_tensor(self):
        whole = tensor("F32", [4, 4])
        cases = {
            "leave a gap": [Piece(0, [0, 0], [4, 2]), Piece(0, [0, 3], [4, 1])],
            "pieces overlap": [Piece(0, [0, 0], [4, 2]), Piece(0, [0, 1], [4, 2])],
            "outside its shape": [Piece(0, [0, 0], [2, 4]), Piece(0, [1, 2], [2, 4])],
        }
        for cause, pieces in cases.items():
            sharded = three_ranks() | {"w": (whole, pieces)}
            self.assert_damaged(self.write_all(encode(sharded)) / ".metadata", cause, only(sharded, "rows"), ["w"])

    def test_bad_an_item_that_is_not_as_described(self):
        files = encode({"w": (tensor("F32", [2, 3]), [Piece(0, [0, 0], [2, 3])])})
        other = encode({"w": (tensor("F32", [3, 2]), [Piece(0, [0, 0], [3, 2])])})
        source = self.write_all(files | {"__0_0.distcp": other["__0_0.distcp"]}) / ".metadata"
        self.assert_damaged(source, "not the tensor that", lost=["w"])
        self.write("__0_0.distcp", files["__0_0.distcp"].replace(tensor("F32", [2, 3]).data, bytes(24)))
        self.assert_damaged(source, "__0_0.distcp: .*checksum")

    def test_bad_metadata(self):
        files = encode(three_ranks())
        sound = files.pop(".metadata")
        source = self.write_all(files) / "__0_0.distcp"
        self.assert_damaged(source, r"\.metadata: missing; let the save finish")
        shared = dcp.described(tensor("U8", [999]), split([999], 0, 999))
        cases = {
            "Git LFS pointer": LFS,
            "points outside its folder": sound.replace(b"__1_0.distcp", b"../_0.distcp"),
            "more pieces than it stores": dcp.metadata({str(n): shared for n in range(999)}, {}),
            "rank is over the limit of 64": dcp.metadata({"w": dcp.described(Tensor("U8", [1] * 65, b""), [])}, {}),
            "size overflows": dcp.metadata({"w": dcp.described(Tensor("U8", [2**40] * 2, b""), [])}, {}),
            "limit of 4096 bytes": dcp.metadata({"w" * 5000: shared}, {}),
        }
        for cause, data in cases.items():
            self.write(".metadata", data)
            self.assert_damaged(source, cause)
        self.write(".metadata", encode(three_ranks(), zstd=True)[".metadata"].replace(b"zstd/1", b"rot/13"))
        self.assert_damaged(source, "unsupported transform stream.rot/13", lost=["rows"])

    def test_bad_every_file_cut_at_many_points(self):
        for kind, files in {"dcp": encode(three_ranks()), "slices": encode_slices(three_ranks())}.items():
            for name, data in files.items():
                for length in range(0, len(data), len(data) // 8):
                    self.write_all(files | {name: data[:length]}, f"{kind}-{name}-{length}")
        models = self.models(self.src, status=1)
        self.assertEqual(len(models), len(list(self.src.iterdir())))
        for path, model in models.items():
            self.assertRegex("\n".join(model["errors"]), "truncated|empty", path)


class Slices(commands.Case):
    def test_good_slices_in_several_parts(self):
        first, second = three_ranks(), {"few": (tensor("F32", [2, 2]), split([2, 2], 0, 3))}
        third = {"bias": (tensor("F32", [3]), [Piece(1, [0], [3])])}
        files = encode_slices(first, 1, 3) | encode_slices(second, 2, 3) | encode_slices(third, 3, 3)
        files[slice_name(2, 1, 3) + ".zst"] = compress(files.pop(slice_name(2, 1, 3)), "zstd")
        self.assert_tensors(self.write_all(files) / slice_name(1, 2, 3), wholes(first | second | third))
        self.assertEqual(list(self.models(self.src)), ["model.safetensors"])
        self.assertEqual(json.loads(self.cat(self.src, "model.safetensors/model.json"))["metadata"], {"format": "pt"})

    def test_good_other_safetensors_are_as_they_were(self):
        norm = {"norm": three_ranks()["norm"]}
        self.write(slice_name(0), safetensors.encode(wholes(norm)))
        self.write("model-00001-of-00001.safetensors", encode_slices(norm)[slice_name(0)])
        self.assertEqual(set(self.models(self.src)), {"shard-00001-model.safetensors", "model.safetensors"})
        self.assert_tensors(self.src / "model-00001-of-00001.safetensors", wholes(norm))

    def test_bad_a_missing_rank_is_reported(self):
        sharded = three_ranks()
        files = encode_slices(sharded)
        for rank, intact in ((0, {}), (1, only(sharded, "norm"))):
            folder = self.write_all({name: data for name, data in files.items() if name != slice_name(rank)}, str(rank))
            self.assert_damaged(folder / slice_name(2), f"{slice_name(rank)}: missing", intact, ["rows", "columns"])

    def test_bad_a_lost_last_rank_shortens_no_tensor(self):
        sharded = three_ranks()
        source = self.write_all(encode_slices(sharded) | {slice_name(2): LFS}, "pointer") / slice_name(0)
        self.assert_damaged(source, "Git LFS pointer", only(sharded, "norm"), ["rows", "columns"])
        first, second = ({name: (tensor("F32", [4, 2], name), split([4, 2], 0, 2))} for name in "ab")
        files = encode_slices(first, 1, 2) | encode_slices(second, 2, 2)
        del files[slice_name(1, 2, 2)]
        source = self.write_all(files, "part") / slice_name(0, 1, 2)
        self.assert_damaged(source, f"{slice_name(1, 2, 2)}: missing", wholes(first), ["b"])

    def test_bad_a_lost_replica_shortens_no_tensor(self):
        """On a mesh of 2 by 2, rank 0 or 2 saves a tensor's first half, and rank 1 or 3 its second."""
        top, bottom = split([4, 2], 0, 2)
        sharded = {
            name: (tensor("F32", [4, 2], name), [top._replace(rank=first), bottom._replace(rank=second)])
            for name, first, second in (("a", 0, 1), ("b", 0, 3), ("c", 2, 1), ("d", 2, 3))
        }
        files = encode_slices(sharded)
        self.assert_tensors(self.write_all(files) / slice_name(0), wholes(sharded))
        for rank, lost in (1, ["a", "c"]), (3, ["b", "d"]):
            source = self.write_all(files | {slice_name(rank): LFS}) / slice_name(0)
            self.assert_damaged(source, "Git LFS pointer", lost=lost)

    def test_bad_a_slice_alone_is_no_tensor(self):
        files = encode_slices(three_ranks())
        self.assert_damaged(self.write("renamed.safetensors", files[slice_name(1)]), "0 tensors.*\n.*one rank's slices")
        self.assert_damaged(self.write(slice_name(0), files[slice_name(0)]), "only the first rank is here")


if __name__ == "__main__":
    harness.main()
