AC_PREREQ([2.69])
AC_INIT([tensorfs], [0.2.0])
AC_CONFIG_SRCDIR([src/cli/main.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects -Wall tar-pax dist-xz no-dist-gzip])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
: "${AR_FLAGS=cr}" "${ARFLAGS=cr}"
AC_SUBST([AR_FLAGS])
AC_SUBST([ARFLAGS])
AM_PROG_AR
AC_PROG_RANLIB
PKG_PROG_PKG_CONFIG
AC_PATH_PROG([PYTHON], [python3], [python3])

dnl TFS_MISSING(what, Debian package, Fedora package)
AC_DEFUN([TFS_MISSING],
  [AC_MSG_ERROR([$1 is missing: install $2 (apt) or $3 (dnf), or run contrib/install-deps])])

dnl TFS_LIBRARY(pkg-config module, Debian package, Fedora package)
AC_DEFUN([TFS_LIBRARY],
  [AC_MSG_CHECKING([for $1])
   PKG_CHECK_EXISTS([$1], [AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no]); TFS_MISSING([$1], [$2], [$3])])
   modules="$modules $1"])

AS_IF([test -z "$PKG_CONFIG"], [TFS_MISSING([pkg-config], [pkg-config], [pkgconf-pkg-config])])
TFS_LIBRARY([libzstd], [libzstd-dev], [libzstd-devel])
TFS_LIBRARY([liblzma], [liblzma-dev], [xz-devel])
TFS_LIBRARY([zlib], [zlib1g-dev], [zlib-devel])
TFS_LIBRARY([libcjson], [libcjson-dev], [cjson-devel])
TFS_LIBRARY([blosc], [libblosc-dev], [blosc-devel])
TFS_LIBRARY([liblz4], [liblz4-dev], [lz4-devel])
TFS_LIBRARY([libxxhash], [libxxhash-dev], [xxhash-devel])
TFS_LIBRARY([libisal], [libisal-dev], [isa-l-devel])
TFS_LIBRARY([nettle], [nettle-dev], [nettle-devel])
PKG_CHECK_MODULES([DEPS], [$modules])
dnl Only some builds of libxxhash can choose a vector unit at run time.
AC_CHECK_HEADER([xxh_x86dispatch.h], [AC_CHECK_LIB([xxhash], [XXH3_64bits_withSeed_dispatch],
  [AC_DEFINE([HAVE_XXH3_DISPATCH], [1], [libxxhash can choose a vector unit at run time.])])])
AC_CHECK_LIB([bz2], [BZ2_bzDecompressInit], [DEPS_LIBS="$DEPS_LIBS -lbz2 -lm"],
  [TFS_MISSING([libbz2], [libbz2-dev], [bzip2-devel])])
PKG_CHECK_MODULES([FUSE], [fuse3 >= 3.10], [],
  [TFS_MISSING([libfuse 3.10 or later], [libfuse3-dev], [fuse3-devel])])
PKG_CHECK_EXISTS([fuse3 >= 3.12], [fuse_api=312], [fuse_api=35])
AC_DEFINE_UNQUOTED([FUSE_USE_VERSION], [$fuse_api], [The libfuse API to compile against.])
PKG_CHECK_MODULES([CHECK], [check], [have_check=yes],
  [AC_MSG_WARN([make check needs Check: install check (apt) or check-devel (dnf)])])
AM_CONDITIONAL([HAVE_CHECK], [test "$have_check" = yes])
AC_CHECK_HEADERS([linux/openat2.h])

dnl Only libcurl's headers are needed here: the library is loaded when a SOURCE is a URL.
AC_ARG_WITH([curl], [AS_HELP_STRING([--without-curl], [build with no network code])])
AS_IF([test "$with_curl" != no],
  [PKG_CHECK_MODULES([CURL], [libcurl >= 7.70], [],
     [TFS_MISSING([libcurl 7.70 or later], [libcurl4-openssl-dev], [libcurl-devel])])
   DEPS_CFLAGS="$DEPS_CFLAGS $CURL_CFLAGS"
   AC_SEARCH_LIBS([dlopen], [dl])
   AC_DEFINE([HAVE_LIBCURL], [1], [Define to 1 if a SOURCE may be a URL.])])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AC_ARG_ENABLE([sanitizers],
  [AS_HELP_STRING([--enable-sanitizers=LIST], [build with -fsanitize=LIST])], [], [enable_sanitizers=no])
AC_ARG_ENABLE([fuzzers], [AS_HELP_STRING([--enable-fuzzers], [build the libFuzzer targets; needs clang])])
AM_CONDITIONAL([FUZZERS], [test "$enable_fuzzers" = yes])
AC_ARG_WITH([systemdsystemunitdir],
  [AS_HELP_STRING([--with-systemdsystemunitdir=DIR], [where the systemd unit goes])],
  [], [with_systemdsystemunitdir='${prefix}/lib/systemd/system'])
AC_SUBST([systemdsystemunitdir], [$with_systemdsystemunitdir])

dnl TFS_TRY_FLAGS(variable, flags): appends each flag that the compiler takes without a warning.
AC_DEFUN([TFS_TRY_FLAGS],
  [user_cflags=$CFLAGS
   for flag in $2; do
     AC_MSG_CHECKING([whether $CC takes $flag])
     CFLAGS="$user_cflags -Werror $flag"
     AC_LINK_IFELSE([AC_LANG_SOURCE([int main(void) { return 0; }])],
       [$1="$$1 $flag"; AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no])])
   done
   CFLAGS=$user_cflags])

dnl A fused multiply-add rounds once, and would break the f32 view's bit-for-bit promise.
AM_CFLAGS="-std=c11 -pthread -ffp-contract=off -Wall -Wextra"
TFS_TRY_FLAGS([AM_CFLAGS], [-Wshadow -Wvla -Wformat=2 -Wconversion -Wstrict-prototypes \
  -Wmissing-prototypes -Wwrite-strings -Wcast-qual -Wundef -Wimplicit-fallthrough \
  -Wduplicated-cond -Wlogical-op -fstack-protector-strong -fstack-clash-protection \
  -fcf-protection -fPIE])
TFS_TRY_FLAGS([AM_LDFLAGS], [-pie -Wl,-z,relro,-z,now -Wl,--as-needed])
AS_IF([test "$enable_werror" = yes], [AM_CFLAGS="$AM_CFLAGS -Werror"])
AS_IF([test "$enable_fuzzers" = yes], [AM_CFLAGS="$AM_CFLAGS -fsanitize=fuzzer-no-link"])
AS_IF([test "$enable_sanitizers" != no],
  [AM_CFLAGS="$AM_CFLAGS -fsanitize=$enable_sanitizers -fno-sanitize-recover=all -fno-omit-frame-pointer"],
  [AC_COMPILE_IFELSE([AC_LANG_SOURCE([
#if !defined __OPTIMIZE__ || defined _FORTIFY_SOURCE
#error
#endif
int unused;])], [AM_CFLAGS="$AM_CFLAGS -D_FORTIFY_SOURCE=3"])])
AC_SUBST([AM_CFLAGS])
AC_SUBST([AM_LDFLAGS])
AC_SUBST([SANITIZERS], [$enable_sanitizers])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
