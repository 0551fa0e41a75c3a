libtensorfs_a_SOURCES += \
	src/format/gguf/gguf.c \
	src/format/gguf/layout.c \
	src/format/gguf/layout.h \
	src/format/gguf/parser.c \
	src/format/gguf/parser.h \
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
	src/tensor/convert/tables.h

check_PROGRAMS += tests/unit/convert
mount_tests += tests/mount/test_gguf.py

EXTRA_DIST += \
	contrib/tools/bench_gguf.py \
	contrib/tools/interop_gguf.py \
	docs/formats/gguf.md \
	tests/samples/gguf.py
