# A unit test NAME is tests/unit/NAME.c, and needs no more than its line in check_PROGRAMS.
check_PROGRAMS =
check_LIBRARIES = tests/libsupport.a
tests_libsupport_a_SOURCES = tests/unit/support.c tests/unit/support.h
LDADD = tests/libsupport.a libtensorfs.a $(DEPS_LIBS) $(CHECK_LIBS)

mount_tests =

TESTS = $(check_PROGRAMS) $(mount_tests)
TEST_EXTENSIONS = .py
PY_LOG_COMPILER = $(PYTHON)
AM_TESTS_ENVIRONMENT = \
	export TENSORFS='$(abs_top_builddir)/tensorfs' SANITIZERS='$(SANITIZERS)' \
	PYTHONPATH='$(abs_top_srcdir)/tests' PYTHONDONTWRITEBYTECODE=1;

EXTRA_DIST += $(mount_tests) tests/harness.py tests/samples/__init__.py tests/samples/safetensors.py

include src/codec/Makefile.inc
include src/source/stream/Makefile.inc
include src/format/gguf/Makefile.inc
include src/format/zarr/Makefile.inc
include src/format/pytorch/Makefile.inc
