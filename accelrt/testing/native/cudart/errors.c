/* Each thread's last error, and the words for it. */
#include <dlfcn.h>
#include <stdio.h>

#include "runtime.h"

static __thread CUresult last_error;
static __thread bool kernel_was_refused; /* since an error was last put into words */
static __thread char refusal[128];

CUresult record_error(CUresult result) {
    if (result && result != CUDA_ERROR_NOT_READY) last_error = result;
    return result;
}

CUresult refuse(const char *what) {
    snprintf(refusal, sizeof refusal, "accelrt's simulator does not have %s", what);
    return record_error(CUDA_ERROR_NOT_SUPPORTED);
}

CUresult refuse_kernel(void) {
    kernel_was_refused = true;
    return record_error(CUDA_ERROR_NO_BINARY_FOR_GPU);
}

/* A launch reports only through the last error. If nobody asked, the next copy or wait must not look like success. */
CUresult unnoticed_refusal(void) { return last_error == CUDA_ERROR_NO_BINARY_FOR_GPU ? last_error : CUDA_SUCCESS; }

CUresult cudaPeekAtLastError(void) { return last_error; }

CUresult cudaGetLastError(void) {
    CUresult error = last_error;
    last_error = CUDA_SUCCESS;
    return error;
}

/* torch has loaded the real runtime too, whose tables need no driver. */
static const char *ask_real_runtime(const char *function, CUresult error) {
    void *runtime = dlopen("libcudart.so.13", RTLD_LAZY | RTLD_NOLOAD);
    const char *(*describe)(CUresult) = runtime ? dlsym(runtime, function) : NULL;
    begin_call();
    const char *text = describe ? describe(error) : "unrecognized error code";
    end_call(CUDA_SUCCESS);
    return text;
}

const char *cudaGetErrorName(CUresult error) { return ask_real_runtime(__func__, error); }

const char *cudaGetErrorString(CUresult error) {
    /* CUB turns the failure of an earlier launch into "invalid device". */
    bool is_disguised = kernel_was_refused && error == CUDA_ERROR_INVALID_DEVICE;
    kernel_was_refused = false;
    if (error == CUDA_ERROR_NO_BINARY_FOR_GPU || is_disguised) return SIM_NO_KERNELS;
    return error == CUDA_ERROR_NOT_SUPPORTED && *refusal ? refusal : ask_real_runtime(__func__, error);
}
