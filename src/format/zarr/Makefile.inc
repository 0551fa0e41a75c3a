libtensorfs_a_SOURCES += \
	src/format/zarr/zarr.c
