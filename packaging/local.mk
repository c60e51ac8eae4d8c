# What `make install` gives beside the command, the shared library and the headers.
pkgconfigdir = $(libdir)/pkgconfig
cmakedir = $(libdir)/cmake/Shardweave
completiondir = $(datadir)/bash-completion/completions
archivedir = $(libdir)

TEMPLATED = packaging/shardweave.pc packaging/ShardweaveConfig.cmake packaging/ShardweaveConfigVersion.cmake
pkgconfig_DATA = packaging/shardweave.pc
cmake_DATA = packaging/ShardweaveConfig.cmake packaging/ShardweaveConfigVersion.cmake
archive_DATA = packaging/libshardweave.a
dist_completion_DATA = packaging/completion/shardweave
man1_MANS = packaging/shardweave.1
dist_man3_MANS = packaging/shardweave.3
EXTRA_DIST += $(TEMPLATED:=.in) packaging/make-man packaging/abi.suppress packaging/libshardweave.abi
CLEANFILES += $(TEMPLATED) $(archive_DATA) $(man1_MANS) packaging/whole.o packaging/interface.so packaging/current.abi

install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(docdir)/docs' '$(DESTDIR)$(docdir)/examples'
	$(INSTALL_DATA) $(srcdir)/README.md $(srcdir)/CHANGELOG.md $(srcdir)/LICENSE '$(DESTDIR)$(docdir)'
	$(INSTALL_DATA) $(srcdir)/docs/* '$(DESTDIR)$(docdir)/docs'
	$(INSTALL_DATA) $(srcdir)/examples/*.c $(srcdir)/examples/*.csv $(srcdir)/examples/*.md '$(DESTDIR)$(docdir)/examples'
install-exec-local:
	test -z '$(OWN_STARPU)' || { $(MKDIR_P) '$(DESTDIR)$(pkglibdir)' && \
	    cp -P --remove-destination $(OWN_STARPU)/libstarpu-*.so* '$(DESTDIR)$(pkglibdir)'; }
uninstall-local:
	rm -f '$(DESTDIR)$(pkglibdir)'/libstarpu-*.so*
	cd '$(DESTDIR)$(docdir)' 2>/dev/null || exit 0; rm -rf README.md CHANGELOG.md LICENSE docs examples

# Made on every run, since `make install prefix=...` may name other folders than configure did. A library outside the
# loader's own folders is found through the program's run path. shardweave.pc gives its folders from ${prefix}
# on, so that `pkg-config --define-prefix` finds an installation that has been moved.
.PHONY: always
$(TEMPLATED): always
	@$(MKDIR_P) packaging; \
	for word in $(libcore_la_LIBADD) $(LIBS); do case $$word in \
	    '-R$(OWN_STARPU)') ;; \
	    '-L$(OWN_STARPU)') private="$$private -L$(pkglibdir)" ;; \
	    -R*) private="$$private -Wl,-rpath,$${word#-R}" ;; \
	    -*) private="$$private $$word" ;; \
	esac; done; \
	case '$(prefix)' in /usr) ;; *) rpath=' -Wl,-rpath,$${libdir}' ;; esac; \
	from_prefix() { printf '%s\n' "$$1" | sed -E 's,(^|-L)$(prefix)/,\1$${prefix}/,g'; }; \
	sed -e 's|@prefix[@]|$(prefix)|' -e "s|@pc_libdir[@]|$$(from_prefix '$(libdir)')|" \
	    -e "s|@pc_includedir[@]|$$(from_prefix '$(includedir)')|" \
	    -e "s|@pc_private[@]|$$(from_prefix "-pthread$$private")|" \
	    -e 's|@libdir[@]|$(libdir)|' -e 's|@includedir[@]|$(includedir)|' -e 's|@VERSION[@]|$(VERSION)|' \
	    -e "s|@rpath[@]|$$rpath|" -e "s|@private[@]|-pthread$$private|" $(srcdir)/$@.in >$@.new && mv -f $@.new $@

# One object in which only the public names stay global, so that the static library hides what the shared one does.
packaging/libshardweave.a: libcore.la
	$(AM_V_GEN)$(MKDIR_P) packaging && rm -f $@ && \
	$(LD) -r --whole-archive .libs/libcore.a -o packaging/whole.o && \
	$(OBJCOPY) --localize-hidden packaging/whole.o && $(OBJCOPY) -w --keep-global-symbol='sw_*' packaging/whole.o && \
	$(AR) rcs $@ packaging/whole.o

packaging/shardweave.1: shardweave$(EXEEXT) $(srcdir)/packaging/make-man
	$(AM_V_GEN)$(MKDIR_P) packaging && $(srcdir)/packaging/make-man ./shardweave$(EXEEXT) >$@.new && mv -f $@.new $@

# `make abi-check` fails on any change to the recorded interface but new functions and enumerators. Of the changes that
# it shows, only new fields at the end of a struct that starts with its size are safe, if they make
# that size larger; `make abi-record` accepts them.
#
# The library's own debugging data would show the insides of the handles. So what is recorded is a pointer to each
# exported function, compiled from the public headers as a program would be.
.PHONY: abi-check abi-record
packaging/current.abi: libshardweave.la
	$(AM_V_GEN)$(MKDIR_P) packaging && \
	{ printf '#include <%s>\n' shardweave.h shardweave/mpi.h shardweave/starpu.h; \
	  $(NM) -D --defined-only .libs/libshardweave.so | awk '{ print "__typeof__(" $$3 ") *abi_" $$3 ";" }'; } | \
	$(CC) -g -shared -fPIC -I$(srcdir)/include $(DEPS_CFLAGS) -x c - -o packaging/interface.so && \
	abidw --suppressions $(srcdir)/packaging/abi.suppress --no-corpus-path --no-comp-dir-path --no-show-locs \
	    --no-elf-needed --no-architecture --type-id-style hash packaging/interface.so --out-file $@
abi-check: packaging/current.abi
	abidiff --no-added-syms --suppressions $(srcdir)/packaging/abi.suppress $(srcdir)/packaging/libshardweave.abi \
	    packaging/current.abi
abi-record: packaging/current.abi
	cp packaging/current.abi $(srcdir)/packaging/libshardweave.abi
