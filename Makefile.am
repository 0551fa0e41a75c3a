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

tensorfs@.service: contrib/packaging/tensorfs@.service.in Makefile
	$(AM_V_GEN)sed 's|@bindir[@]|$(bindir)|' $(srcdir)/contrib/packaging/tensorfs@.service.in >$@

# The pages are installed with their links intact.
dist_doc_DATA = README.md CHANGELOG.md
contribdocdir = $(docdir)/contrib
dist_contribdoc_DATA = contrib/untfz.py
docs_pages = $(srcdir)/docs/*.md $(srcdir)/docs/*.png
docs_format_pages = $(srcdir)/docs/formats/*.md

install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(docdir)/docs/formats'
	$(INSTALL_DATA) $(docs_pages) '$(DESTDIR)$(docdir)/docs'
	$(INSTALL_DATA) $(docs_format_pages) '$(DESTDIR)$(docdir)/docs/formats'

uninstall-local:
	rm -rf '$(DESTDIR)$(docdir)/docs'

EXTRA_DIST = contrib docs

include src/Makefile.inc
include tests/Makefile.inc
