dnl SW_STARPU_HAS(MACRO, IF-SO, IF-NOT)
AC_DEFUN([SW_STARPU_HAS], [
AC_PREPROC_IFELSE([AC_LANG_SOURCE([[#include <starpu_config.h>
#ifndef $1
#error
#endif]])], [$2], [$3])])

dnl SW_SETTLE_DEVICE(name, NAME): from $with_name and $lacks, sets $have_name and the conditional HAVE_NAME.
AC_DEFUN([SW_SETTLE_DEVICE], [
AS_IF([test "$with_$1" = no], [have_$1="no (--without-$1)"],
      [test -z "$lacks"], [have_$1=yes],
      [test "$with_$1" = yes], [AC_MSG_ERROR([--with-$1 was given, but $lacks])],
      [have_$1="no ($lacks)"])
AM_CONDITIONAL([HAVE_$2], [test "$have_$1" = yes])])

AC_DEFUN([SW_FIND_OPENCL], [
AC_ARG_WITH([opencl], [AS_HELP_STRING([--without-opencl], [leave out OpenCL; by default it is built where it can be])])
save_CPPFLAGS=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $STARPU_CFLAGS"
lacks=
SW_STARPU_HAS([STARPU_USE_OPENCL],
              [AC_CHECK_HEADER([clblast_c.h], [], [lacks="CLBlast's headers are missing"], [ ])],
              [lacks="this StarPU has no OpenCL"])
SW_SETTLE_DEVICE([opencl], [OPENCL])
CPPFLAGS=$save_CPPFLAGS])

dnl The toolkit is where nvcc says that it is. NCCL and cuDNN may be elsewhere, by CPPFLAGS.
AC_DEFUN([SW_FIND_CUDA], [
AC_ARG_WITH([cuda], [AS_HELP_STRING([--without-cuda], [leave out CUDA; by default it is built where it can be])])
AC_ARG_VAR([NVCC], [CUDA's compiler])
AC_ARG_VAR([CUDA_ARCHS], [compute capabilities to compile for, by default "80 90"; later ones run the last one's PTX])
AC_PATH_PROG([NVCC], [nvcc])
save_CPPFLAGS=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $STARPU_CFLAGS"
lacks=
AS_IF([test -z "$NVCC"], [lacks="there is no nvcc"],
      [SW_STARPU_HAS([STARPU_USE_CUDA], [], [lacks="this StarPU has no CUDA"])])
SW_SETTLE_DEVICE([cuda], [CUDA])
have_nccl=no have_cudnn=no
AS_IF([test "$have_cuda" = yes], [
    cuda_root=$(realpath "$($NVCC --dryrun -E -x cu /dev/null 2>&1 | sed -n 's/^.. TOP=//p')")
    cuda_libraries=$cuda_root/lib64
    test -d "$cuda_libraries" || cuda_libraries=$cuda_root/lib
    CUDA_CFLAGS="-I$cuda_root/include"
    CUDA_LIBS="-L$cuda_libraries -lcudart"
    CUDA_RPATH=-R$cuda_libraries
    CPPFLAGS="$CPPFLAGS $CUDA_CFLAGS"
    AC_CHECK_DECL([ncclCommFinalize], [have_nccl=yes], [], [[#include <nccl.h>]])
    AC_CHECK_DECL([CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED], [have_cudnn=yes], [], [[#include <cudnn.h>]])
    : "${CUDA_ARCHS:=80 90}"
    for arch in $CUDA_ARCHS; do
        NVCC_FLAGS="$NVCC_FLAGS -gencode arch=compute_$arch,code=sm_$arch"
    done
    NVCC_FLAGS="$NVCC_FLAGS -gencode arch=compute_$arch,code=compute_$arch"
    test "$enable_werror" != yes || NVCC_FLAGS="$NVCC_FLAGS -Werror all-warnings"
    have_cuda="yes, for $CUDA_ARCHS; NCCL: $have_nccl; cuDNN 9: $have_cudnn"])
AM_CONDITIONAL([HAVE_NCCL], [test "$have_nccl" = yes])
AM_CONDITIONAL([HAVE_CUDNN], [test "$have_cudnn" = yes])
AC_SUBST([CUDA_LIBS])
AC_SUBST([CUDA_LIBDIR], [$cuda_libraries])
AC_SUBST([NVCC_FLAGS])
CPPFLAGS=$save_CPPFLAGS])
