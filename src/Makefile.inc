libtensorfs_a_SOURCES += \
	src/base/arena.c \
	src/base/arena.h \
	src/base/buf.c \
	src/base/buf.h \
	src/base/bytes.h \
	src/base/clock.c \
	src/base/clock.h \
	src/base/error.c \
	src/base/error.h \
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
	src/source/stream/index.c \
	src/source/stream/index.h \
	src/source/stream/internal.h \
	src/source/stream/map.c \
	src/source/stream/map.h \
	src/source/stream/runner.c \
	src/source/stream/stream.c \
	src/source/stream/stream.h \
	src/source/stream/survey.c

libtensorfs_a_SOURCES += \
	src/tensor/dtype.c \
	src/tensor/dtype.h \
	src/tensor/metadata.c \
	src/tensor/model.c \
	src/tensor/model.h \
	src/tensor/tensor.c

libtensorfs_a_SOURCES += \
	src/format/format.h \
	src/format/safetensors/safetensors.c \
	src/format/table.c

tensorfs_SOURCES += \
	src/cli/main.c
