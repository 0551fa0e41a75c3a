libtensorfs_a_SOURCES += \
	src/format/numpy/numpy.c \
	src/format/pytorch/pytorch.c \
	src/source/zip.c \
	src/source/zip.h \
	src/source/zip_directory.c \
	src/source/zip_member.c \
	src/source/zip_private.h
