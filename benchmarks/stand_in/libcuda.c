/* A stand-in for libcuda.so.1: the calls that Triton's launcher makes, with no GPU behind them.
 *
 * A launch is checked against the GPU's limits and logged. No kernel runs, and no tensor is read.
 * The signatures come from Triton's own cuda.h, which also states the rules that are checked here.
 */

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda.h"

#define MAX_THREADS 1024
#define MAX_GRID_X 2147483647u
#define MAX_GRID_YZ 65535u
#define DEFAULT_SHARED_BYTES (48 * 1024) /* A kernel has to ask for more. */

/* ---- What library.py sets and reads. It declares the same two structures. ---- */

typedef struct {
  int major, minor, sms, registers, shared_bytes, sm_shared_bytes;
} Gpu;

typedef struct {
  const char *name;
  unsigned grid[3], threads, shared_bytes;
} Launch;

Gpu stand_in_gpu;
size_t stand_in_count;

static Launch *launches;
static size_t capacity;
static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER; /* Triton launches without the GIL. */

Launch stand_in_launch(size_t index) {
  pthread_mutex_lock(&log_lock);
  Launch launch = launches[index];
  pthread_mutex_unlock(&log_lock);
  return launch;
}

static void record(Launch launch) {
  pthread_mutex_lock(&log_lock);
  if (stand_in_count == capacity) {
    capacity = capacity ? 2 * capacity : 1 << 16;
    launches = realloc(launches, capacity * sizeof(Launch));
    if (!launches) abort();
  }
  launches[stand_in_count++] = launch;
  pthread_mutex_unlock(&log_lock);
}

/* ---- Errors. The real driver says only "invalid argument"; this one adds the broken rule. ---- */

static __thread char reason[256];

#define REQUIRE(condition, ...)                                          \
  do {                                                                   \
    if (!(condition)) {                                                  \
      snprintf(reason, sizeof reason, "invalid argument: " __VA_ARGS__); \
      return CUDA_ERROR_INVALID_VALUE;                                   \
    }                                                                    \
  } while (0)

CUresult cuGetErrorString(CUresult error, const char **text) {
  *text = reason;
  return CUDA_SUCCESS;
}

/* ---- The device and its context. Every device number means the one GPU. ---- */

static __thread CUcontext current;

CUresult cuDriverGetVersion(int *version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int number) {
  *device = number;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  const Gpu gpu = stand_in_gpu;
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = gpu.major; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = gpu.minor; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = gpu.sms; break;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK: *value = gpu.registers; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = gpu.shared_bytes; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: *value = gpu.sm_shared_bytes; break;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: *value = 32; break;
    default: *value = 0; /* Clock rates and the like, which no launch depends on. */
  }
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  *context = (CUcontext)&stand_in_gpu;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  *context = current;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  current = context;
  return CUDA_SUCCESS;
}

/* Every address passes for the GPU's. */
CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
  REQUIRE(attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER, "pointer attribute %d", attribute);
  *(CUdeviceptr *)value = address;
  return CUDA_SUCCESS;
}

/* Triton links to these, and calls them only when it has no torch, or for features that we lack. */
#define UNSUPPORTED(name, ...)                                           \
  CUresult name(__VA_ARGS__) {                                           \
    snprintf(reason, sizeof reason, "the stand-in has no " #name);       \
    return CUDA_ERROR_NOT_SUPPORTED;                                     \
  }

UNSUPPORTED(cuCtxGetDevice, CUdevice *device)
UNSUPPORTED(cuCtxGetLimit, size_t *value, CUlimit limit)
UNSUPPORTED(cuCtxSetLimit, CUlimit limit, size_t value)

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

/* ---- Kernels. They are never freed, since the log points to their names. ---- */

struct CUfunc_st {
  char *name;
  unsigned shared_limit;
};

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  REQUIRE(memcmp(image, "\177ELF", 4) == 0, "the module is not a cubin");
  *module = (CUmodule)image;
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  *function = malloc(sizeof **function);
  if (!*function) abort();
  **function = (struct CUfunc_st){strdup(name), DEFAULT_SHARED_BYTES};
  return CUDA_SUCCESS;
}

/* The cubin is not read, so a kernel reports no registers and no spills. */
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
  *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? MAX_THREADS : 0;
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  /* Triton 3.9 first tries an attribute that is newer than its cuda.h, and expects a refusal. */
  REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, "attribute %d", attribute);
  REQUIRE(value <= stand_in_gpu.shared_bytes, "%s asks for %d bytes of shared memory, above %d",
          function->name, value, stand_in_gpu.shared_bytes);
  function->shared_limit = value;
  return CUDA_SUCCESS;
}

CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache config) { return CUDA_SUCCESS; }

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                          void **extra) {
  REQUIRE(function, "the kernel has not been loaded");
  const char *name = function->name;
  unsigned x = config->gridDimX, y = config->gridDimY, z = config->gridDimZ;
  unsigned threads = config->blockDimX * config->blockDimY * config->blockDimZ;
  unsigned shared = config->sharedMemBytes;

  REQUIRE(x && y && z && x <= MAX_GRID_X && y <= MAX_GRID_YZ && z <= MAX_GRID_YZ,
          "%s has a grid of (%u, %u, %u), and the limits are (%u, %u, %u)", name, x, y, z,
          MAX_GRID_X, MAX_GRID_YZ, MAX_GRID_YZ);
  REQUIRE(threads && threads <= MAX_THREADS, "%s has %u threads in a block", name, threads);
  REQUIRE(shared <= function->shared_limit, "%s uses %u bytes of shared memory, above %u", name,
          shared, function->shared_limit);
  record((Launch){name, {x, y, z}, threads, shared});
  return CUDA_SUCCESS;
}

/* ---- Tensor maps, for TMA. ---- */

/* 0 for the packed types of 4 and 6 bits, which have rules of their own. */
static unsigned element_bytes(CUtensorMapDataType type) {
  switch (type) {
    case CU_TENSOR_MAP_DATA_TYPE_UINT8:
      return 1;
    case CU_TENSOR_MAP_DATA_TYPE_UINT16:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT16:
    case CU_TENSOR_MAP_DATA_TYPE_BFLOAT16:
      return 2;
    case CU_TENSOR_MAP_DATA_TYPE_UINT32:
    case CU_TENSOR_MAP_DATA_TYPE_INT32:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT32:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT32_FTZ:
    case CU_TENSOR_MAP_DATA_TYPE_TFLOAT32:
    case CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ:
      return 4;
    case CU_TENSOR_MAP_DATA_TYPE_UINT64:
    case CU_TENSOR_MAP_DATA_TYPE_INT64:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT64:
      return 8;
    default:
      return 0;
  }
}

static unsigned swizzle_bytes(CUtensorMapSwizzle swizzle) {
  return swizzle == CU_TENSOR_MAP_SWIZZLE_32B ? 32 : swizzle == CU_TENSOR_MAP_SWIZZLE_64B ? 64 : 128;
}

/* Axis 0 is the innermost. Its stride is one element, so `strides` starts at axis 1. */
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *sizes, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  REQUIRE(stand_in_gpu.major >= 9, "tensor maps need compute capability 9.0");
  REQUIRE(element_bytes(type) && interleave == CU_TENSOR_MAP_INTERLEAVE_NONE,
          "the stand-in has no packed or interleaved tensor maps");
  REQUIRE((uintptr_t)map % 64 == 0, "a tensor map must be aligned to 64 bytes");
  REQUIRE((uintptr_t)address % 16 == 0, "a tensor map's tensor must be aligned to 16 bytes");
  REQUIRE(rank >= 1 && rank <= 5, "a tensor map has 1 to 5 axes, not %u", rank);

  for (unsigned axis = 0; axis < rank; axis++) {
    unsigned long long size = sizes[axis], stride = axis ? strides[axis - 1] : 0;
    REQUIRE(size >= 1 && size <= 1ull << 32, "a tensor map's sizes are 1 to 2^32, not %llu", size);
    REQUIRE(stride % 16 == 0 && stride < 1ull << 40,
            "a tensor map's strides are multiples of 16 bytes below 2^40, not %llu", stride);
    REQUIRE(box[axis] >= 1 && box[axis] <= 256, "a box's sizes are 1 to 256, not %u", box[axis]);
    REQUIRE(steps[axis] >= 1 && steps[axis] <= 8, "a box's steps are 1 to 8, not %u", steps[axis]);
  }

  unsigned row_bytes = box[0] * element_bytes(type);
  REQUIRE(row_bytes % 16 == 0, "a box's row is a multiple of 16 bytes, not %u", row_bytes);
  REQUIRE(swizzle == CU_TENSOR_MAP_SWIZZLE_NONE || row_bytes <= swizzle_bytes(swizzle),
          "a box's row of %u bytes is wider than its swizzle", row_bytes);
  int is_integer = type < CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
  REQUIRE(fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE || !is_integer,
          "a tensor map of integers cannot be padded with NaN");

  memset(map, 0, sizeof *map);
  return CUDA_SUCCESS;
}
