libtensorfs_a_SOURCES += \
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
	src/source/zip.c \
	src/source/zip.h \
	src/source/zip_directory.c \
	src/source/zip_member.c \
	src/source/zip_private.h \
	src/tensor/gather.c \
	src/tensor/gather.h \
	src/tensor/strided.c \
	src/tensor/strided.h

check_PROGRAMS += \
	tests/unit/strided \
	tests/unit/zip

mount_tests += \
	tests/mount/test_numpy.py \
	tests/mount/test_pytorch.py

EXTRA_DIST += \
	contrib/tools/bench_strided.py \
	contrib/tools/interop_pytorch.py \
	docs/formats/numpy.md \
	docs/formats/pytorch.md \
	tests/samples/numpy.py \
	tests/samples/pytorch.py
