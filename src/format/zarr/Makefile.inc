libtensorfs_a_SOURCES += \
	src/format/zarr/array.c \
	src/format/zarr/array.h \
	src/format/zarr/chain.c \
	src/format/zarr/chain.h \
	src/format/zarr/crc32c.c \
	src/format/zarr/crc32c.h \
	src/format/zarr/element.c \
	src/format/zarr/element.h \
	src/format/zarr/filter.c \
	src/format/zarr/filter.h \
	src/format/zarr/hierarchy.c \
	src/format/zarr/hierarchy.h \
	src/format/zarr/layout.c \
	src/format/zarr/layout.h \
	src/format/zarr/zarr.c \
	src/tensor/grid.c \
	src/tensor/grid.h \
	src/tensor/tiling.c \
	src/tensor/tiling.h

check_PROGRAMS += tests/unit/zarr
mount_tests += tests/mount/test_zarr.py

EXTRA_DIST += \
	contrib/tools/bench_zarr.py \
	contrib/tools/interop_zarr.py \
	docs/formats/zarr.md \
	tests/samples/zarr.py
