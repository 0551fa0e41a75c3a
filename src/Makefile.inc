libtensorfs_a_SOURCES += \
	src/base/arena.c \
	src/base/arena.h \
	src/base/buf.c \
	src/base/buf.h \
	src/base/bytes.h \
	src/base/clock.c \
	src/base/clock.h \
	src/base/crc32c.c \
	src/base/crc32c.h \
	src/base/directories.c \
	src/base/directories.h \
	src/base/error.c \
	src/base/error.h \
	src/base/heap.c \
	src/base/heap.h \
	src/base/json.c \
	src/base/json.h \
	src/base/json_syntax.c \
	src/base/json_writer.c \
	src/base/json_writer.h \
	src/base/limits.h \
	src/base/list.h \
	src/base/math.h \
	src/base/pool.c \
	src/base/pool.h \
	src/base/sha256.c \
	src/base/sha256.h \
	src/base/table.c \
	src/base/table.h \
	src/base/text.c \
	src/base/text.h

libtensorfs_a_SOURCES += \
	src/cache/cache.c \
	src/cache/cache.h \
	src/cache/directory.c \
	src/cache/directory.h \
	src/cache/index_store.c \
	src/cache/index_store.h \
	src/cache/parking.c \
	src/cache/parking.h \
	src/cache/runtime.c \
	src/cache/runtime.h \
	src/cache/spill.c \
	src/cache/spill.h

libtensorfs_a_SOURCES += \
	src/codec/blosc.c \
	src/codec/bzip2.c \
	src/codec/codec.c \
	src/codec/codec.h \
	src/codec/decoding.c \
	src/codec/decoding.h \
	src/codec/deflate.c \
	src/codec/liblzma.h \
	src/codec/lz4.c \
	src/codec/lzma.c \
	src/codec/xz.c \
	src/codec/zstd.c

libtensorfs_a_SOURCES += \
	src/source/digest.c \
	src/source/digest.h \
	src/source/disk/access.h \
	src/source/disk/directory.c \
	src/source/disk/disk.c \
	src/source/disk/disk.h \
	src/source/disk/file.c \
	src/source/disk/internal.h \
	src/source/disk/path.c \
	src/source/input.c \
	src/source/input.h \
	src/source/join.c \
	src/source/mapped.c \
	src/source/memory.c \
	src/source/slice.c \
	src/source/source.c \
	src/source/source.h \
	src/source/store.c \
	src/source/store.h \
	src/source/stream/ahead.c \
	src/source/stream/compression.c \
	src/source/stream/compression.h \
	src/source/stream/feed.c \
	src/source/stream/feed.h \
	src/source/stream/gzip.c \
	src/source/stream/index.c \
	src/source/stream/index.h \
	src/source/stream/inflation.c \
	src/source/stream/internal.h \
	src/source/stream/map.c \
	src/source/stream/map.h \
	src/source/stream/points.c \
	src/source/stream/points.h \
	src/source/stream/pump.c \
	src/source/stream/pump.h \
	src/source/stream/runner.c \
	src/source/stream/state.c \
	src/source/stream/state.h \
	src/source/stream/stream.c \
	src/source/stream/stream.h \
	src/source/stream/supply.c \
	src/source/stream/supply.h \
	src/source/stream/survey.c \
	src/source/stream/xz.c \
	src/source/stream/xz_frames.c \
	src/source/stream/xz_frames.h \
	src/source/stream/zstd.c \
	src/source/stream/zstd_bits.h \
	src/source/stream/zstd_decoder.h \
	src/source/stream/zstd_frames.c \
	src/source/stream/zstd_frames.h \
	src/source/stream/zstd_huffman.c \
	src/source/stream/zstd_huffman.h \
	src/source/stream/zstd_recorder.c \
	src/source/stream/zstd_recorder.h \
	src/source/stream/zstd_restart.c \
	src/source/stream/zstd_scan.c \
	src/source/stream/zstd_scan.h \
	src/source/stream/zstd_seekable.c \
	src/source/stream/zstd_span.c \
	src/source/stream/zstd_span.h \
	src/source/stream/zstd_tables.c \
	src/source/stream/zstd_tables.h \
	src/source/stream/zstd_weights.c \
	src/source/stream/zstd_weights.h \
	src/source/swap.c \
	src/source/zip.c \
	src/source/zip.h \
	src/source/zip_directory.c \
	src/source/zip_member.c \
	src/source/zip_private.h

libtensorfs_a_SOURCES += \
	src/tensor/convert.c \
	src/tensor/convert.h \
	src/tensor/convert/all_kernels.h \
	src/tensor/convert/avx2.c \
	src/tensor/convert/block_kernels.h \
	src/tensor/convert/codebook_kernels.h \
	src/tensor/convert/codebooks.c \
	src/tensor/convert/kernel.h \
	src/tensor/convert/lanes.h \
	src/tensor/convert/plain_kernels.h \
	src/tensor/convert/portable.c \
	src/tensor/convert/tables.c \
	src/tensor/convert/tables.h \
	src/tensor/dtype.c \
	src/tensor/dtype.h \
	src/tensor/faults.c \
	src/tensor/gather.c \
	src/tensor/gather.h \
	src/tensor/grid.c \
	src/tensor/grid.h \
	src/tensor/grid_ahead.c \
	src/tensor/grid_private.h \
	src/tensor/metadata.c \
	src/tensor/model.c \
	src/tensor/model.h \
	src/tensor/reader.c \
	src/tensor/reader.h \
	src/tensor/statistics.c \
	src/tensor/statistics.h \
	src/tensor/strided.c \
	src/tensor/strided.h \
	src/tensor/tensor.c \
	src/tensor/tiling.c \
	src/tensor/tiling.h \
	src/tensor/values.c \
	src/tensor/values.h

libtensorfs_a_SOURCES += \
	src/format/af3/af3.c \
	src/format/af3/record.c \
	src/format/af3/record.h \
	src/format/catalog/catalog.h \
	src/format/catalog/entry.c \
	src/format/catalog/load.c \
	src/format/catalog/naming.c \
	src/format/catalog/naming.h \
	src/format/catalog/ollama.c \
	src/format/catalog/parts.c \
	src/format/catalog/scan.c \
	src/format/catalog/scan.h \
	src/format/catalog/series.c \
	src/format/catalog/shard_index.c \
	src/format/catalog/shard_index.h \
	src/format/catalog/shards.c \
	src/format/catalog/verdict.c \
	src/format/format.h \
	src/format/gguf/gguf.c \
	src/format/gguf/layout.c \
	src/format/gguf/layout.h \
	src/format/gguf/parser.c \
	src/format/gguf/parser.h \
	src/format/identify.c \
	src/format/identify.h \
	src/format/numpy/header.c \
	src/format/numpy/header.h \
	src/format/numpy/numpy.c \
	src/format/pytorch/archive.c \
	src/format/pytorch/container.h \
	src/format/pytorch/legacy.c \
	src/format/pytorch/opcodes.c \
	src/format/pytorch/opcodes.h \
	src/format/pytorch/pickle.c \
	src/format/pytorch/pickle.h \
	src/format/pytorch/pytorch.c \
	src/format/pytorch/rebuild.c \
	src/format/pytorch/rebuild.h \
	src/format/pytorch/scalar.c \
	src/format/pytorch/scalar.h \
	src/format/pytorch/storage.c \
	src/format/pytorch/storage.h \
	src/format/pytorch/walk.c \
	src/format/pytorch/walk.h \
	src/format/safetensors/safetensors.c \
	src/format/table.c \
	src/format/vxz/census.c \
	src/format/vxz/chunk.c \
	src/format/vxz/file.h \
	src/format/vxz/filter.c \
	src/format/vxz/filter.h \
	src/format/vxz/layout.c \
	src/format/vxz/layout.h \
	src/format/vxz/neighbor.c \
	src/format/vxz/octree.c \
	src/format/vxz/octree.h \
	src/format/vxz/tensor.c \
	src/format/vxz/vxz.c \
	src/format/zarr/array.c \
	src/format/zarr/array.h \
	src/format/zarr/chain.c \
	src/format/zarr/chain.h \
	src/format/zarr/element.c \
	src/format/zarr/element.h \
	src/format/zarr/filter.c \
	src/format/zarr/filter.h \
	src/format/zarr/hierarchy.c \
	src/format/zarr/hierarchy.h \
	src/format/zarr/layout.c \
	src/format/zarr/layout.h \
	src/format/zarr/zarr.c

libtensorfs_a_SOURCES += \
	src/view/export.c \
	src/view/meta.c \
	src/view/name.c \
	src/view/name.h \
	src/view/npy.c \
	src/view/stats.c \
	src/view/summary.c \
	src/view/view.c \
	src/view/view.h

libtensorfs_a_SOURCES += \
	src/tree/contents.c \
	src/tree/directory.c \
	src/tree/folder.c \
	src/tree/handle.c \
	src/tree/internal.h \
	src/tree/name_tree.c \
	src/tree/name_tree.h \
	src/tree/node.c \
	src/tree/place.c \
	src/tree/section.c \
	src/tree/tree.c \
	src/tree/tree.h \
	src/tree/visit.c

tensorfs_SOURCES += \
	src/mount/internal.h \
	src/mount/interrupt.c \
	src/mount/mount.h \
	src/mount/operations.c \
	src/mount/session.c

tensorfs_SOURCES += \
	src/cli/cat.c \
	src/cli/check.c \
	src/cli/cli.h \
	src/cli/copy.c \
	src/cli/diff.c \
	src/cli/extract.c \
	src/cli/index.c \
	src/cli/ls.c \
	src/cli/main.c \
	src/cli/mount.c \
	src/cli/options.c \
	src/cli/output_file.c \
	src/cli/output_file.h \
	src/cli/progress.c \
	src/cli/report.c \
	src/cli/signals.c \
	src/cli/table.c \
	src/cli/table.h \
	src/cli/visit.c
