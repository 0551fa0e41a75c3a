AM_CPPFLAGS = -I$(top_srcdir)/src $(DEPS_CFLAGS) $(FUSE_CFLAGS) $(CHECK_CFLAGS)

# Everything but the command line and the FUSE adapter. Tests and fuzzers link it too.
noinst_LIBRARIES = libtensorfs.a
libtensorfs_a_SOURCES =

bin_PROGRAMS = tensorfs
tensorfs_SOURCES =
tensorfs_LDADD = libtensorfs.a $(DEPS_LIBS) $(FUSE_LIBS)

dist_man_MANS = docs/tensorfs.1

bashcompletiondir = $(datadir)/bash-completion/completions
dist_bashcompletion_DATA = contrib/completions/tensorfs
zshcompletiondir = $(datadir)/zsh/site-functions
dist_zshcompletion_DATA = contrib/completions/_tensorfs

systemdsystemunit_DATA = tensorfs@.service
CLEANFILES = tensorfs@.service

tensorfs@.service: contrib/tensorfs@.service.in Makefile
	$(AM_V_GEN)sed 's|@bindir[@]|$(bindir)|' $(srcdir)/contrib/tensorfs@.service.in >$@

EXTRA_DIST = \
	contrib/Containerfile \
	contrib/bench \
	contrib/check \
	contrib/check-install \
	contrib/common.sh \
	contrib/coverage \
	contrib/debian/changelog \
	contrib/debian/control \
	contrib/debian/copyright \
	contrib/debian/docs \
	contrib/debian/rules \
	contrib/debian/source/format \
	contrib/demo \
	contrib/fuzz \
	contrib/install-deps \
	contrib/interop \
	contrib/kubernetes-sidecar.yaml \
	contrib/lint \
	contrib/make-deb \
	contrib/tensorfs@.service.in \
	contrib/tools/bench_af3.py \
	contrib/tools/bench_gguf.py \
	contrib/tools/bench_growth.py \
	contrib/tools/bench_latency.py \
	contrib/tools/bench_listing.py \
	contrib/tools/bench_plain.py \
	contrib/tools/bench_strided.py \
	contrib/tools/bench_trained.py \
	contrib/tools/bench_vxz.py \
	contrib/tools/bench_xz.py \
	contrib/tools/bench_zarr.py \
	contrib/tools/bench_zstd.py \
	contrib/tools/common.py \
	contrib/tools/inputs.py \
	contrib/tools/interop_commands.py \
	contrib/tools/interop_export.py \
	contrib/tools/interop_gguf.py \
	contrib/tools/interop_pytorch.py \
	contrib/tools/interop_safetensors.py \
	contrib/tools/interop_zarr.py \
	contrib/tools/main.py \
	docs/architecture.md \
	docs/commands.md \
	docs/compression.md \
	docs/deployment.md \
	docs/formats.md \
	docs/formats/alphafold3.md \
	docs/formats/gguf.md \
	docs/formats/numpy.md \
	docs/formats/pytorch.md \
	docs/formats/safetensors.md \
	docs/formats/vxz.md \
	docs/formats/zarr.md \
	docs/performance.md \
	docs/recipes.md \
	docs/testing.md \
	docs/tree.md \
	docs/zstd-restart.md

include src/Makefile.inc
include tests/Makefile.inc
