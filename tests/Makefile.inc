# A unit test NAME is tests/unit/NAME.c, and needs no more than its line here.
check_PROGRAMS = \
	tests/unit/admission \
	tests/unit/af3 \
	tests/unit/boxes \
	tests/unit/cache \
	tests/unit/catalog \
	tests/unit/codec \
	tests/unit/convert \
	tests/unit/cpus \
	tests/unit/crc32c \
	tests/unit/gzip_stream \
	tests/unit/json \
	tests/unit/output \
	tests/unit/quant_kernels \
	tests/unit/readahead \
	tests/unit/stream \
	tests/unit/strided \
	tests/unit/tfz \
	tests/unit/tree \
	tests/unit/xz_stream \
	tests/unit/zarr \
	tests/unit/zip \
	tests/unit/zstd_entry \
	tests/unit/zstd_restart \
	tests/unit/zstd_stream

check_LIBRARIES = tests/libsupport.a
tests_libsupport_a_SOURCES = \
	tests/support/recording.c \
	tests/support/recording.h \
	tests/support/support.c \
	tests/support/support.h
LDADD = tests/libsupport.a libtensorfs.a $(DEPS_LIBS) $(CHECK_LIBS)

python_tests = \
	tests/cli/test_cat.py \
	tests/cli/test_commands.py \
	tests/cli/test_describe.py \
	tests/cli/test_extract.py \
	tests/cli/test_hub.py \
	tests/cli/test_indexes.py \
	tests/cli/test_listing.py \
	tests/cli/test_looking.py \
	tests/cli/test_match.py \
	tests/cli/test_pack.py \
	tests/cli/test_run.py \
	tests/cli/test_urls.py \
	tests/cli/test_usage.py \
	tests/cli/test_verifying.py \
	tests/formats/test_archives.py \
	tests/formats/test_dcp.py \
	tests/formats/test_downloads.py \
	tests/formats/test_gguf.py \
	tests/formats/test_onnx.py \
	tests/formats/test_pickled_values.py \
	tests/formats/test_pytorch.py \
	tests/formats/test_quantised.py \
	tests/formats/test_samples.py \
	tests/mount/test_access.py \
	tests/mount/test_admission.py \
	tests/mount/test_af3.py \
	tests/mount/test_catalog.py \
	tests/mount/test_changes.py \
	tests/mount/test_damage.py \
	tests/mount/test_derived.py \
	tests/mount/test_gguf.py \
	tests/mount/test_mounting.py \
	tests/mount/test_numpy.py \
	tests/mount/test_plain.py \
	tests/mount/test_pytorch.py \
	tests/mount/test_robustness.py \
	tests/mount/test_safetensors.py \
	tests/mount/test_seeking.py \
	tests/mount/test_serving.py \
	tests/mount/test_slow_storage.py \
	tests/mount/test_streams.py \
	tests/mount/test_stress.py \
	tests/mount/test_views.py \
	tests/mount/test_vxz.py \
	tests/mount/test_zarr.py

# Programs that the Python tests run.
drivers = tests/support/faults tests/support/pack_faults tests/support/stress
tests_support_faults_SOURCES = tests/support/faults.c tests/support/walk.c tests/support/walk.h
tests_support_faults_LDADD = libtensorfs.a $(DEPS_LIBS)
tests_support_faults_LDFLAGS = $(AM_LDFLAGS) \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=strdup,--wrap=pread
tests_support_pack_faults_LDADD = libtensorfs.a $(DEPS_LIBS)
tests_support_pack_faults_LDFLAGS = $(tests_support_faults_LDFLAGS) \
	-Wl,--wrap=write,--wrap=fsync,--wrap=futimens,--wrap=linkat,--wrap=unlinkat
tests_support_stress_LDADD = libtensorfs.a

tests/support/slow_reads.so: tests/support/slow_reads.c
	$(AM_V_CC)$(MKDIR_P) $(@D) && $(CC) -I. -shared -fPIC -o $@ $(srcdir)/tests/support/slow_reads.c

fuzz_targets = \
	tests/fuzz/archive \
	tests/fuzz/directory \
	tests/fuzz/hub_listing \
	tests/fuzz/json \
	tests/fuzz/model \
	tests/fuzz/seek_index \
	tests/fuzz/stream \
	tests/fuzz/tfz \
	tests/fuzz/zstd_blocks \
	tests/fuzz/zstd_entry \
	tests/fuzz/zstd_scan
if FUZZERS
fuzz_main =
AM_LDFLAGS += -fsanitize=fuzzer
else
fuzz_main = tests/fuzz/mutate.c
endif
fuzz_libraries = libtensorfs.a $(DEPS_LIBS)
tests_fuzz_archive_SOURCES = tests/fuzz/archive.c $(fuzz_main)
tests_fuzz_archive_LDADD = $(fuzz_libraries)
tests_fuzz_directory_SOURCES = tests/fuzz/directory.c tests/support/walk.c $(fuzz_main)
tests_fuzz_directory_LDADD = $(fuzz_libraries)
tests_fuzz_json_SOURCES = tests/fuzz/json.c tests/fuzz/target.h $(fuzz_main)
tests_fuzz_json_LDADD = $(fuzz_libraries)
tests_fuzz_model_SOURCES = tests/fuzz/model.c $(fuzz_main)
tests_fuzz_model_LDADD = $(fuzz_libraries)
tests_fuzz_seek_index_SOURCES = tests/fuzz/seek_index.c $(fuzz_main)
tests_fuzz_seek_index_LDADD = $(fuzz_libraries)
tests_fuzz_stream_SOURCES = tests/fuzz/stream.c $(fuzz_main)
tests_fuzz_stream_LDADD = $(fuzz_libraries)
tests_fuzz_zstd_entry_SOURCES = tests/fuzz/zstd_entry.c $(fuzz_main)
tests_fuzz_zstd_entry_LDADD = $(fuzz_libraries)
tests_fuzz_zstd_scan_SOURCES = tests/fuzz/zstd_scan.c $(fuzz_main)
tests_fuzz_zstd_scan_LDADD = $(fuzz_libraries)
tests_fuzz_zstd_blocks_SOURCES = tests/fuzz/zstd_blocks.c $(fuzz_main)
tests_fuzz_zstd_blocks_LDADD = $(fuzz_libraries)
tests_fuzz_tfz_SOURCES = tests/fuzz/tfz.c $(fuzz_main)
tests_fuzz_tfz_LDADD = $(fuzz_libraries)
tests_fuzz_hub_listing_SOURCES = tests/fuzz/hub_listing.c $(fuzz_main)
tests_fuzz_hub_listing_LDADD = $(fuzz_libraries)

.PHONY: fuzzers
fuzzers: $(fuzz_targets)

EXTRA_PROGRAMS = $(drivers) $(fuzz_targets)
check_DATA = $(EXTRA_PROGRAMS) tests/support/slow_reads.so
CLEANFILES += $(check_DATA)

# Needs a build with --coverage in CFLAGS, as contrib/coverage makes.
.PHONY: coverage
coverage: check
	gcovr --root $(top_srcdir) --filter '$(abs_top_srcdir)/src/' --print-summary --fail-under-line 90 .

TESTS = $(python_tests) $(check_PROGRAMS)
TEST_EXTENSIONS = .py
PY_LOG_COMPILER = $(PYTHON)
AM_TESTS_ENVIRONMENT = \
	export TENSORFS='$(abs_top_builddir)/tensorfs' SANITIZERS='$(SANITIZERS)' \
	PYTHONPATH='$(abs_top_srcdir)/tests' PYTHONDONTWRITEBYTECODE=1;

EXTRA_DIST += $(python_tests) tests/support/slow_reads.c tests/fuzz/mutate.c
EXTRA_DIST += tests/fixtures tests/formats/commands.py tests/fuzz/seeds.py tests/harness.py tests/tfz.py tests/samples
EXTRA_DIST += tests/formats/unmounted.py tests/servers.py tests/terminal.py
