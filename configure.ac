AC_PREREQ([2.69])
AC_INIT([Shardweave], [0.2.0], [], [shardweave])
AC_CONFIG_SRCDIR([include/shardweave.h])
AC_CONFIG_AUX_DIR([aux])
AC_CONFIG_MACRO_DIR([m4])
AS_CASE([`cd "$srcdir" && pwd`:`pwd`], [*\ *],
        [AC_MSG_ERROR([the path of the sources or of the build has a space, which libtool cannot handle; move them])])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

: "${CFLAGS=-O2 -g}"
AC_PROG_CC
AM_PROG_AR
AC_CHECK_TOOL([OBJCOPY], [objcopy], [objcopy])
dnl The static library is made from the shared one's objects, in packaging/local.mk.
LT_INIT([disable-static])
AC_CANONICAL_HOST
AM_CONDITIONAL([X86_64], [test "$host_cpu" = x86_64])

AC_ARG_WITH([starpu], [AS_HELP_STRING([--with-starpu=DIR], [take StarPU from there, as deps/starpu builds it])])
AS_CASE([$with_starpu], [/*], [export PKG_CONFIG_PATH="$with_starpu/lib/pkgconfig:$PKG_CONFIG_PATH"
                               STARPU_RPATH=-R$with_starpu/lib],
        [""], [], [AC_MSG_ERROR([--with-starpu takes an absolute path])])
dnl One that lies in the sources or the build may go when they do, so it is installed with the library.
AS_CASE([$with_starpu], ["`cd "$srcdir" && pwd`"/* | "`pwd`"/*],
        [AC_SUBST([OWN_STARPU], [$with_starpu/lib])
         STARPU_RPATH="$STARPU_RPATH -R\$(pkglibdir)"])
PKG_CHECK_MODULES([STARPU], [starpu-1.4], [starpu=starpu-1.4],
                  [PKG_CHECK_MODULES([STARPU], [starpu-1.3], [starpu=starpu-1.3])])
SW_FIND_MPI
PKG_CHECK_MODULES([HWLOC], [hwloc >= 2.0])
PKG_CHECK_MODULES([JANSSON], [jansson])
PKG_CHECK_MODULES([TEXT], [libpcre2-8 >= 10.34 libutf8proc zlib libzstd >= 1.4])
AC_CHECK_HEADER([csv.h], [], [AC_MSG_ERROR([libcsv's header is missing (Debian: libcsv-dev)])])
AC_CHECK_LIB([csv], [csv_parse], [TEXT_LIBS="$TEXT_LIBS -lcsv"],
             [AC_MSG_ERROR([libcsv is missing (Debian: libcsv-dev)])])
PKG_CHECK_MODULES([NETTLE], [nettle >= 3.4 nettle < 4])
dnl Only its headers: it is loaded when a model must be fetched.
PKG_CHECK_MODULES([CURL], [libcurl])
AC_SEARCH_LIBS([dlopen], [dl])
PKG_CHECK_MODULES([CUNIT], [cunit], [have_cunit=yes], [have_cunit=no])
AM_CONDITIONAL([HAVE_CUNIT], [test "$have_cunit" = yes])
AC_PATH_PROG([PYTHON], [python3], [false])
AC_CHECK_HEADER([dnnl.h], [], [AC_MSG_ERROR([oneDNN's headers are missing (Debian: libdnnl-dev)])])
AC_CHECK_LIB([dnnl], [dnnl_engine_create], [AC_SUBST([DNNL_LIBS], [-ldnnl])],
             [AC_MSG_ERROR([oneDNN is missing (Debian: libdnnl-dev)])])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make compiler warnings errors])])
SW_FIND_OPENCL
SW_FIND_CUDA

dnl Other people's headers are system headers, so that our warnings stay ours.
DEPS_CFLAGS=`echo " $STARPU_CFLAGS $CUDA_CFLAGS $MPI_CFLAGS $HWLOC_CFLAGS $JANSSON_CFLAGS $TEXT_CFLAGS $NETTLE_CFLAGS $CURL_CFLAGS $CUNIT_CFLAGS" | sed 's/ -I/ -isystem /g'`
AC_SUBST([DEPS_CFLAGS])

WARN_CFLAGS="-Wall -Wextra -Wconversion -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla"
AS_IF([test "$enable_werror" = yes], [WARN_CFLAGS="$WARN_CFLAGS -Werror"])
AC_SUBST([WARN_CFLAGS])

AC_ARG_ENABLE([sanitizers], [AS_HELP_STRING([--enable-sanitizers], [build with ASan and UBSan])])
AS_IF([test "$enable_sanitizers" = yes],
      [CFLAGS="$CFLAGS -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AM_CONDITIONAL([SANITIZED], [test "$enable_sanitizers" = yes])

dnl On every link: libtool does not pass run paths on from a convenience library.
LIBS="$LIBS $STARPU_RPATH $MPI_RPATH $CUDA_RPATH"

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

echo "StarPU: $($PKG_CONFIG --modversion "$starpu")"
echo "MPI:    $($PKG_CONFIG --modversion "$mpi" 2>/dev/null), started by $MPIEXEC"
echo "OpenCL: $have_opencl"
echo "CUDA:   $have_cuda"
