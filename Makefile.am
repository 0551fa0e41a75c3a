AM_CPPFLAGS = -I$(top_srcdir)/src $(DEPS_CFLAGS) $(FUSE_CFLAGS) $(CHECK_CFLAGS)

# Everything but the command line and the FUSE adapter. Tests and fuzzers link it too.
noinst_LIBRARIES = libtensorfs.a
libtensorfs_a_SOURCES =

bin_PROGRAMS = tensorfs
tensorfs_SOURCES =
tensorfs_LDADD = libtensorfs.a $(DEPS_LIBS) $(FUSE_LIBS)

EXTRA_DIST =

include src/Makefile.inc
include tests/Makefile.inc
