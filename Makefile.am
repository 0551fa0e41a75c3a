AM_CPPFLAGS = -I$(top_srcdir)/src $(DEPS_CFLAGS) $(FUSE_CFLAGS) $(CHECK_CFLAGS)

# Everything but the command line and the FUSE adapter. Tests and fuzzers link it too.
noinst_LIBRARIES = libtensorfs.a
libtensorfs_a_SOURCES =

bin_PROGRAMS = tensorfs
tensorfs_SOURCES =
tensorfs_LDADD = libtensorfs.a $(DEPS_LIBS) $(FUSE_LIBS)

EXTRA_DIST = \
	contrib/bench \
	contrib/check \
	contrib/common.sh \
	contrib/demo \
	contrib/fuzz \
	contrib/install-deps \
	contrib/interop \
	contrib/tools/bench_af3.py \
	contrib/tools/bench_gguf.py \
	contrib/tools/bench_strided.py \
	contrib/tools/bench_vxz.py \
	contrib/tools/bench_zarr.py \
	contrib/tools/common.py \
	contrib/tools/interop_gguf.py \
	contrib/tools/interop_pytorch.py \
	contrib/tools/interop_zarr.py \
	docs/formats/alphafold3.md \
	docs/formats/gguf.md \
	docs/formats/numpy.md \
	docs/formats/pytorch.md \
	docs/formats/vxz.md \
	docs/formats/zarr.md \
	docs/zstd-restart.md

include src/Makefile.inc
include tests/Makefile.inc
