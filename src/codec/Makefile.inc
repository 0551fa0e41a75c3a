libtensorfs_a_SOURCES += \
	src/codec/blosc.c \
	src/codec/bzip2.c \
	src/codec/codec.c \
	src/codec/codec.h \
	src/codec/decoding.c \
	src/codec/decoding.h \
	src/codec/deflate.c \
	src/codec/lz4.c \
	src/codec/lzma.c \
	src/codec/zstd.c

libtensorfs_a_SOURCES += \
	src/format/af3/af3.c \
	src/format/vxz/vxz.c
