libtensorfs_a_SOURCES += \
	src/codec/codec.h \
	src/format/af3/af3.c \
	src/format/vxz/vxz.c
