libtensorfs_a_SOURCES += \
	src/format/gguf/gguf.c \
	src/format/gguf/layout.c \
	src/format/gguf/layout.h \
	src/format/gguf/parser.c \
	src/format/gguf/parser.h \
	src/tensor/convert.c \
	src/tensor/convert.h
