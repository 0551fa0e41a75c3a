libtensorfs_a_SOURCES += \
	src/source/stream/gzip.c \
	src/source/stream/xz.c \
	src/source/stream/zstd.c
