dnl SW_FIND_MPI sets MPI_CFLAGS, MPI_LIBS and MPI_RPATH, and finds the launcher that belongs to that library.
AC_DEFUN([SW_FIND_MPI], [
AC_ARG_WITH([mpi], [AS_HELP_STRING([--with-mpi=DIR], [take Open MPI or MPICH from that prefix])])
AC_ARG_VAR([MPIEXEC], [the absolute path of the launcher that belongs to the MPI library])

dnl The files are named in full, so that the prefix supplies MPI and no other library's flags.
AS_CASE([$with_mpi],
        [/*], [mpi_modules=$(echo "$with_mpi"/lib*/pkgconfig/ompi-c.pc "$with_mpi"/lib*/pkgconfig/mpich.pc \
                                  "$with_mpi"/lib/*/pkgconfig/ompi-c.pc "$with_mpi"/lib/*/pkgconfig/mpich.pc)],
        [""], [mpi_modules="ompi-c mpich mpi-c"],
        [AC_MSG_ERROR([--with-mpi takes an absolute path])])
test -z "$MPI_LIBS" || mpi_modules=
mpi=
for module in $mpi_modules; do
    PKG_CHECK_EXISTS([$module], [mpi=$module; break])
done
AS_IF([test -z "$mpi$MPI_LIBS" && test -n "$with_mpi"],
      [AC_MSG_ERROR([$with_mpi has neither lib/pkgconfig/ompi-c.pc nor lib/pkgconfig/mpich.pc])])
PKG_CHECK_MODULES([MPI], [${mpi:-ompi-c}])
dnl MPICH also lists the libraries that it uses itself, whose development files are often not installed.
AS_CASE([$mpi], [*mpich*], [MPI_LIBS=$(printf '%s\n' $MPI_LIBS | sed '/^-l/{/^-lmpi/!d;}' | tr '\n' ' ')])
AS_IF([test -n "$mpi" && test -n "$with_mpi"], [MPI_RPATH=-R$($PKG_CONFIG --variable=libdir "$mpi")])

save_CPPFLAGS=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $MPI_CFLAGS"
dnl Debian's mpirun and mpiexec are links to whichever MPI was installed last, so the specific names come first.
AC_CHECK_DECL([OPEN_MPI], [is_open_mpi=1 mpi_launchers="mpirun.openmpi mpirun"],
              [is_open_mpi=0 mpi_launchers="mpiexec.mpich mpiexec.hydra mpiexec"], [[#include <mpi.h>]])
AC_COMPUTE_INT([open_mpi_version], [OMPI_MAJOR_VERSION], [[#include <mpi.h>]], [open_mpi_version=0])
dnl A prefix that other packages share, such as conda's, may hide the C library's iconv.h behind that of GNU libiconv.
AC_CHECK_DECL([libiconv_open], [MPI_LIBS="$MPI_LIBS -liconv"], [], [[#include <iconv.h>]])
CPPFLAGS=$save_CPPFLAGS

AS_CASE([$MPIEXEC], ["" | /*], [], [AC_MSG_ERROR([MPIEXEC takes an absolute path])])
AS_IF([test -n "$mpi"], [mpi_bin=$($PKG_CONFIG --variable=prefix "$mpi")/bin],
      [test -n "$with_mpi"], [mpi_bin=$with_mpi/bin],
      [mpi_bin=$PATH mpi_launchers=mpiexec])
AC_PATH_PROGS([MPIEXEC], [$mpi_launchers], [], [$mpi_bin])
AS_IF([test -z "$MPIEXEC"],
      [AC_MSG_ERROR([none of $mpi_launchers is in $mpi_bin; install MPI's launcher (Debian: openmpi-bin) or set MPIEXEC])])

AC_DEFINE_UNQUOTED([SW_MPIEXEC], ["$MPIEXEC"], [The launcher that belongs to the MPI library.])
AC_DEFINE_UNQUOTED([SW_OPEN_MPI_VERSION], [$open_mpi_version], [The major version of Open MPI, or 0.])
AC_DEFINE_UNQUOTED([SW_MPI_IS_OPEN_MPI], [$is_open_mpi], [1 for Open MPI, and 0 for MPICH and its relatives.])])
