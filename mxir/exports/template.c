/* Written by `mxir export`. It follows manifest.json, but does not read it. */
#include "${name}.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

#ifndef MXIR_WARN
#define MXIR_WARN(message) fprintf(stderr, "%s\n", message)
#endif

static const char *const chips[] = {${chips}};

static const struct {
  uint32_t chips; /* a bit for each that loads it */
  const char *file, *symbol;
  size_t bytes;
  uint32_t crc32;
  unsigned workgroup;
} code[] = {
${code}
};

struct ${name}_kernels {
  uint32_t chip; /* the GPU's bit */
  unsigned char *images[COUNT(code)]; /* HIP may read them for as long as their modules live */
  hipModule_t modules[COUNT(code)];
  hipFunction_t functions[COUNT(code)];
  volatile char has_warned[${variants}]; /* threads that race for one may each warn */
};

static uint32_t crc32_of(const unsigned char *bytes, size_t count) {
  uint32_t crc = 0xFFFFFFFFu;
  for (size_t i = 0; i < count; ++i) {
    crc ^= bytes[i];
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0xEDB88320u : 0);
  }
  return ~crc;
}

static hipError_t load(${name}_kernels *kernels, const char *folder, int index) {
  const size_t bytes = code[index].bytes, length = strlen(folder) + strlen(code[index].file) + 2;
  unsigned char *image = kernels->images[index] = (unsigned char *)malloc(bytes + 1);
  char *path = image ? (char *)malloc(length) : NULL;
  if (!path) return hipErrorOutOfMemory;
  snprintf(path, length, "%s/%s", folder, code[index].file);
  FILE *file = fopen(path, "rb");
  free(path);
  if (!file) return hipErrorFileNotFound;
  const size_t found = fread(image, 1, bytes + 1, file);
  fclose(file);
  if (found != bytes || crc32_of(image, bytes) != code[index].crc32) return hipErrorInvalidImage;

  hipModule_t loaded;
  const hipError_t status = hipModuleLoadData(&loaded, image);
  if (status != hipSuccess) return status;
  kernels->modules[index] = loaded;
  return hipModuleGetFunction(&kernels->functions[index], loaded, code[index].symbol);
}

hipError_t ${name}_open(${name}_kernels **result, const char *folder) {
  if (!result || !folder) return hipErrorInvalidValue;
  *result = NULL;
  int gpu, number = 0;
  hipDeviceProp_t properties;
  hipError_t status = hipGetDevice(&gpu);
  if (status == hipSuccess) status = hipGetDeviceProperties(&properties, gpu);
  if (status != hipSuccess) return status;
  char *chip = properties.gcnArchName; /* as in gfx942:sramecc+:xnack- */
  chip[strcspn(chip, ":")] = 0;
  while (number < COUNT(chips) && strcmp(chips[number], chip)) ++number;
  if (number == COUNT(chips)) return hipErrorNoBinaryForGpu;

  ${name}_kernels *kernels = (${name}_kernels *)calloc(1, sizeof *kernels);
  if (!kernels) return hipErrorOutOfMemory;
  kernels->chip = UINT32_C(1) << number;
  for (int i = 0; i < COUNT(code) && status == hipSuccess; ++i)
    if (code[i].chips & kernels->chip) status = load(kernels, folder, i);
  if (status == hipSuccess)
    *result = kernels;
  else
    (void)${name}_close(kernels);
  return status;
}

hipError_t ${name}_close(${name}_kernels *kernels) {
  hipError_t first = hipSuccess;
  for (int i = 0; kernels && i < COUNT(code); ++i) {
    const hipError_t status = kernels->modules[i] ? hipModuleUnload(kernels->modules[i]) : first;
    if (first == hipSuccess) first = status;
    free(kernels->images[i]);
  }
  free(kernels);
  return first;
}

static int is_size(int64_t x) { return 0 <= x && x <= INT32_MAX; }

static int64_t ceil_div(int64_t x, int64_t y) { return y ? (x + y - 1) / y : 0; }

/* It saturates at a value that no condition accepts, and that a few sums cannot overflow. */
static int64_t times(int64_t x, int64_t y) {
  const int64_t most = INT64_C(1) << 60;
  const double product = (double)x * (double)y;
  return product > (double)most ? most : product < (double)-most ? -most : x * y;
}

typedef struct {
  int rank;
  int64_t sizes[${extents}]; /* those that boxes bound, starting with the batch */
  double distance;
  int launches; /* the case that launches the chosen variant */
  ${name}_choice choice;
} search;

/* The first variant wins whose sizes are the nearest, by ratio. The general one has none.
 * A box is the least and the most of each size. */
static void consider(search *best, int launches, int variant, int64_t workspace_size, int count,
                     const int32_t *boxes) {
  double nearest = HUGE_VAL;
  for (int i = 0; i < count; ++i) {
    double distance = 1;
    for (int axis = 0; axis < best->rank; ++axis, boxes += 2) {
      const double size = best->sizes[axis] ? (double)best->sizes[axis] : 1;
      const double low = boxes[0], high = boxes[1];
      distance *= size < low ? low / size : size > high ? size / high : 1;
    }
    if (distance < nearest) nearest = distance;
  }
  if (best->launches < 0 || nearest < best->distance) {
    const ${name}_choice choice = {(size_t)workspace_size, variant, !count};
    best->distance = nearest;
    best->launches = launches;
    best->choice = choice;
  }
}

/* Once for each variant that runs on sizes or a layout that it was not exported for. */
static void warn_if_slow(const ${name}_kernels *kernels, const char *entry, int first_variant,
                         const search *best) {
  const int variant = first_variant + best->launches;
  if (best->distance <= ${max_quiet_distance} || !best->rank || kernels->has_warned[variant]) return;
  for (int axis = 0; axis < best->rank; ++axis)
    if (!best->sizes[axis]) return;
  ((${name}_kernels *)(uintptr_t)kernels)->has_warned[variant] = 1;
  char sizes[24 * COUNT(best->sizes)] = "x", message[384 + sizeof sizes];
  for (int axis = 1, length = 0; axis < best->rank && axis < COUNT(best->sizes); ++axis)
    length += snprintf(sizes + length, 24, "x%lld", (long long)best->sizes[axis]);
  snprintf(message, sizeof message, "mxir: %s has no kernel for %s%s", entry, sizes + 1,
           best->choice.is_general
               ? " with these strides and this alignment, so it runs its slow, general kernel"
               : ", so it runs that of other sizes, which may be slow; export these sizes too");
  MXIR_WARN(message);
}

/* A kernel's arguments, each aligned to its size. */
typedef struct {
  size_t size;
  unsigned char bytes[${argument_bytes}];
} arguments;

static void push(arguments *to, const void *value, size_t size) {
  to->size = (to->size + size - 1) / size * size;
  memcpy(to->bytes + to->size, value, size);
  to->size += size;
}

#define PUSH(type, value) { const type pushed = (type)(value); push(&list, &pushed, sizeof pushed); }

/* It leaves `list` empty. */
static hipError_t launch(const ${name}_kernels *kernels, int index, int64_t x, int64_t y, int64_t z,
                         arguments *list, hipStream_t stream) {
  void *extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, list->bytes, HIP_LAUNCH_PARAM_BUFFER_SIZE,
                   &list->size, HIP_LAUNCH_PARAM_END};
  hipError_t status = hipSuccess;
  (void)ceil_div, (void)times, (void)push; /* not every export uses them */
  if (x > 0 && y > 0 && z > 0)
    status = hipModuleLaunchKernel(kernels->functions[index], (unsigned)x, (unsigned)y, (unsigned)z,
                                   code[index].workgroup, 1, 1, 0, stream, NULL, extra);
  list->size = 0;
  return status;
}
${definitions}
