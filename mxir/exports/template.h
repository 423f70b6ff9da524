/* Written by `mxir export`. Compile ${name}.c with it, and link the HIP runtime.
 *
 * Arrays lie in the GPU's memory. Strides count elements, and may be negative or, in inputs, 0.
 * The result of an op must overlap no other array, unless its comment below allows that.
 */
#ifndef ${guard}
#define ${guard}

#if !defined(__HIP_PLATFORM_AMD__) && !defined(__HIP_PLATFORM_NVIDIA__)
#define __HIP_PLATFORM_AMD__
#endif
#include <hip/hip_runtime_api.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The kernels on one GPU. Threads may share them. */
typedef struct ${name}_kernels ${name}_kernels;

/* Loads the code objects in `folder` onto the current GPU, which must be current for every call.
 * A chip gets the kernels of its own target, or else of its generic one, which need ROCm 6.4.
 *   hipErrorNoBinaryForGpu  the GPU is none of: ${targets}
 *   hipErrorFileNotFound    a code object cannot be opened
 *   hipErrorInvalidImage    it has changed since it was exported */
hipError_t ${name}_open(${name}_kernels **kernels, const char *folder);

/* The kernels must have finished running. */
hipError_t ${name}_close(${name}_kernels *kernels);

typedef struct {
  size_t workspace_size; /* in bytes; the workspace must be aligned to ${alignment} */
  int variant;           /* its place among the target's in the manifest; -1 if the result is empty */
  int is_general;        /* no tuned kernel takes these strides or this alignment, so it is slow */
} ${name}_choice;

/* Each function below launches on `stream`, and does not wait. An op's `_choose` says what a call
 * would need and do; its pointers may still be null. All return hipErrorInvalidValue, with nothing
 * launched, for sizes outside 0 to 2^31 - 1, for elements that are not aligned and for arrays that no
 * kernel takes. A launch also does so for a null array and for a workspace that is too small.
 *
 * An op warns on stderr when it first runs the general kernel, or a kernel for sizes far from the
 * call's. To send that elsewhere, define the macro MXIR_WARN(message) when you compile ${name}.c. */
${declarations}
#ifdef __cplusplus
}
#endif
#endif
