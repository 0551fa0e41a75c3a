libtensorfs_a_SOURCES += \
	src/format/numpy/numpy.c \
	src/format/pytorch/pytorch.c \
	src/source/zip.h
