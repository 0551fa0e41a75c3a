libtensorfs_a_SOURCES += \
	src/source/stream/feed.c \
	src/source/stream/feed.h \
	src/source/stream/gzip.c \
	src/source/stream/points.c \
	src/source/stream/points.h \
	src/source/stream/pump.c \
	src/source/stream/pump.h \
	src/source/stream/xz.c \
	src/source/stream/xz_frames.c \
	src/source/stream/xz_frames.h \
	src/source/stream/zstd.c \
	src/source/stream/zstd_frames.c \
	src/source/stream/zstd_frames.h \
	src/source/stream/zstd_recorder.c \
	src/source/stream/zstd_recorder.h \
	src/source/stream/zstd_scan.c \
	src/source/stream/zstd_scan.h \
	src/source/stream/zstd_seekable.c \
	src/source/stream/zstd_span.c \
	src/source/stream/zstd_span.h \
	src/source/stream/zstd_tables.c \
	src/source/stream/zstd_tables.h

tests_libsupport_a_SOURCES += tests/unit/recording.c tests/unit/recording.h
check_PROGRAMS += \
	tests/unit/gzip_stream \
	tests/unit/xz_stream \
	tests/unit/zstd_restart \
	tests/unit/zstd_stream

EXTRA_DIST += docs/zstd-restart.md tests/fuzz/zstd_scan.c
