libtensorfs_a_SOURCES += \
	src/format/gguf/gguf.c \
	src/tensor/convert.c \
	src/tensor/convert.h
