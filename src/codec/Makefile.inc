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
	src/format/af3/af3.c \
	src/format/af3/record.c \
	src/format/af3/record.h \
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
	src/format/vxz/vxz.c

check_PROGRAMS += tests/unit/af3 tests/unit/codec

mount_tests += \
	tests/mount/test_af3.py \
	tests/mount/test_vxz.py

EXTRA_DIST += \
	contrib/tools/bench_af3.py \
	contrib/tools/bench_vxz.py \
	docs/formats/alphafold3.md \
	docs/formats/vxz.md \
	tests/samples/af3.py \
	tests/samples/vxz.py
