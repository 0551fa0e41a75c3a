"""seeds.py DIR: writes the first inputs of each fuzz run to DIR/RUN/.

A run is named TARGET, or TARGET.VARIANT; the variant is also passed as FUZZ_FORMAT.
"""

import hashlib
import json
import sys
import tempfile
from pathlib import Path

import samples
import tfz
from samples import archive, compress, gguf, noise, onnx, quantised, safetensors, weights


def bundle(files: dict[str, bytes]) -> bytes:
    return b"".join(b"\n@@" + name.encode() + b"\n" + data for name, data in files.items())


def files_under(folder: Path, pattern: str) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in sorted(folder.glob(pattern)) if path.is_file()}


def catalog_seeds(folder: Path) -> list[bytes]:
    model = gguf.encode(gguf.layer(0))
    digest = hashlib.sha256(model).hexdigest()
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{digest}"}
    manifest = json.dumps({"schemaVersion": 2, "layers": [layer]}).encode()
    return [
        *(bundle(files_under(folder, pattern)) for pattern in ("model*", "split*", "fold-parts*")),
        bundle({"manifests/h/n/m/tag": manifest, f"blobs/sha256-{digest}": model}),
        bundle({"x.gguf.part1of2": model[:99], "x.gguf.part2of2": model[99:], "y.gguf.incomplete": model}),
    ]


def zarr_seeds(folder: Path) -> list[bytes]:
    arrays = [*folder.glob("*.zarr/**/.zarray"), *folder.glob("*.zarr/**/zarr.json")]
    return [bundle(files_under(folder, f"{path.parent.relative_to(folder)}/**/*")) for path in sorted(arrays)]


def weights_seeds() -> list[bytes]:
    """Frames with a size and no checksum: one block, several with matches, and few kinds of literals."""
    few = bytes(byte % 5 for byte in noise(3000))
    contents = [weights(1000), weights(1500) + b"abc" * 99_000 + weights(700, 1) + weights(99), few]
    return [compress(data, "zstd", "-1", "--no-check", f"--stream-size={len(data)}") for data in contents]


def entry_seeds() -> list[bytes]:
    """Small frames of several pieces, with no checksum: rows that repeat, each with a few new bytes."""
    rows = b"".join(weights(300, row % 3) * 90 + noise(9, row) + bytes(row * 14000) for row in range(30))
    return [compress(rows, "zstd", *flags, "--no-check") for flags in (["-1"], ["-19"], ["-3", "--zstd=wlog=16"])]


def all_seeds(folder: Path) -> dict[str, list[bytes]]:
    seeds: dict[str, list[bytes]] = {}
    for sample in samples.write_all(folder):
        path = folder / sample.name
        if path.is_file() and path.suffix not in (".zst", ".xz", ".gz"):
            seeds.setdefault(f"model.{sample.format}", []).append(path.read_bytes())
    text, long = safetensors.encode(safetensors.layer(0)), (weights(300) + b"abc" * 2000) * 200
    for program, flags in {"zstd": ["-19"], "xz": ["-0", "--block-size=700000"], "gzip": ["-9"]}.items():
        short = compress(text, program, "-1")
        seeds[f"stream.{program}"] = [
            short,
            short + compress(b"x" * 99, program, "-1"),
            compress(long, program, *flags),
        ]
    return seeds | {
        "archive": [*archive.archives().values(), b"".join(archive.sparse()) + archive.END],
        "zstd_scan": seeds["stream.zstd"],
        "zstd_entry": entry_seeds(),
        "zstd_blocks": weights_seeds(),
        "directory.catalog": catalog_seeds(folder),
        "directory.quantised": [bundle(model.files()) for model in quantised.every_scheme().values()],
        "directory.zarr": zarr_seeds(folder),
        "directory.dcp": [bundle(files_under(folder, f"{name}/*")) for name in ("dcp", "slices")],
        "directory.onnx": [bundle(files_under(folder, "net*"))],
        "model.onnx": [onnx.self_contained()[0]],
        "tfz": [tfz.FIXTURE.read_bytes(), weights(3000)],
        "hub_listing": [
            b'[{"type":"file","path":"a/b.gguf","size":12,"lfs":{"oid":"' + b"0f" * 32 + b'"}},'
            b'{"type":"directory","path":"a"}]\f'
            b'[{"type":"file","path":"a.b","size":0},{"type":"file","path":"a/c/\\u00e9","size":1}]'
        ],
        "seek_index": [bytes(400)],
        "json": [b'{"a\\u0000\\n": [1, -2.5e3, NaN, "\\ud83d\\ude00", {"b": null}], "c": true}'],
    }


def write(target: Path) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        seeds = all_seeds(Path(folder))
    for run, inputs in seeds.items():
        (target / run).mkdir(parents=True, exist_ok=True)
        for number, data in enumerate(inputs):
            (target / run / f"seed{number}").write_bytes(data)
    return list(seeds)


if __name__ == "__main__":
    print(*write(Path(sys.argv[1])), sep="\n")
