/* Runs kernels from a bundle that `tutti compile` has made. Link with -ltutti_c; no LLVM is needed.
 *
 * A group and all that was made from it serve one thread at a time. They may be destroyed in any
 * order, once the calls on streams of your own have ended. No function changes the calling
 * thread's current GPU. Loading a kernel, and destroying anything, may wait for all the GPU's work. */
#ifndef TUTTI_H
#define TUTTI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  TUTTI_OK = 0,
  TUTTI_INVALID = 1,       /* an argument is at fault, and nothing was done */
  TUTTI_UNAVAILABLE = 2,   /* no such driver, device or link */
  TUTTI_DEVICE = 3,        /* the driver reports a failure */
  TUTTI_OUT_OF_MEMORY = 4, /* on the device, or beyond the group's scratch */
  TUTTI_BUNDLE = 5,        /* it is unreadable, damaged, or has no program for this group */
  TUTTI_PEER = 6,          /* another rank has failed, differs, or did not come in time */
  TUTTI_INTERNAL = 7
} tutti_status;

/* What went wrong in this thread's latest failed call. The text stays until its next. */
const char *tutti_error(void);

typedef struct tutti_group tutti_group;
typedef struct tutti_buffer tutti_buffer;
typedef struct tutti_kernel tutti_kernel;

/* Zero gives the default, and so does a null pointer to the whole. */
typedef struct {
  double deadline_seconds; /* how long a rank waits for a peer: 10 s, or 600 s in a joined group */
  uint64_t scratch_bytes;  /* for each kernel on each rank: 64 MiB */
} tutti_options;

/* All `world` ranks in this process. `device` is "cuda", "hip" or "cpu". Ranks go one to a GPU, and
 * share when there are fewer; then set CUDA_DEVICE_MAX_CONNECTIONS=32 or GPU_MAX_HW_QUEUES first. */
tutti_status tutti_group_create(const char *device, uint32_t world, const tutti_options *options, tutti_group **group);

typedef struct { uint8_t bytes[32]; } tutti_id;

/* One rank makes an id, and you carry it to the others. It serves for one group. */
tutti_status tutti_id_create(tutti_id *id);

/* One rank, on GPU `ordinal`, of a group of one user's processes on this machine. All must then
 * allocate symmetric buffers, load kernels and call them in one order. */
tutti_status tutti_group_join(const char *device, uint32_t ordinal, const tutti_id *id, uint32_t rank, uint32_t world,
                              const tutti_options *options, tutti_group **group);

/* Waits for the calls on the ranks' own streams, and reports any kernel that has failed so far. */
tutti_status tutti_synchronize(tutti_group *group);
void tutti_group_destroy(tutti_group *group);

/* Zeroed memory on every rank. A `Symm` tensor must lie in it, at one offset on all ranks. */
tutti_status tutti_buffer_create(tutti_group *group, uint64_t bytes, tutti_buffer **buffer);
/* The device address of the copy of `rank`, or null if there is no such rank. */
void *tutti_buffer_address(const tutti_buffer *buffer, uint32_t rank);
/* These wait as `tutti_synchronize` does, and then copy. */
tutti_status tutti_buffer_write(tutti_buffer *buffer, uint32_t rank, uint64_t offset, const void *from, size_t bytes);
tutti_status tutti_buffer_read(tutti_buffer *buffer, uint32_t rank, uint64_t offset, void *to, size_t bytes);
void tutti_buffer_destroy(tutti_buffer *buffer);

/* The program of the bundle in `directory` that is for this group's device and world. If there are
 * several, `settings` picks one, as in "T=bf16,H=4096"; otherwise it may be null. */
tutti_status tutti_kernel_load(tutti_group *group, const char *directory, const char *settings, tutti_kernel **kernel);
void tutti_kernel_destroy(tutti_kernel *kernel);

typedef enum { TUTTI_INTEGER = 0, TUTTI_UNSIGNED = 1, TUTTI_REAL = 2 } tutti_number;

/* A dimension or a scalar parameter, as in {"N", TUTTI_INTEGER, {4096}}. */
typedef struct {
  const char *name;
  tutti_number kind;
  union { int64_t integer; uint64_t natural; double real; } value;
} tutti_scalar;

typedef struct {
  void *address;           /* device memory */
  const uint64_t *strides; /* in elements, one for each axis; null if dense */
} tutti_tensor;

/* In place of a cudaStream_t or a hipStream_t: the rank's own. The CPU has no other. */
#define TUTTI_OWN_STREAM ((void *)-1)

/* Queues one rank's part of a call, with the variant that the bundle has for its size. Make one
 * call's launches on all of this process's ranks before anything else. Scalars with defaults may be
 * left out, and tensors come in the kernel's order.
 *
 * On a GPU it allocates nothing and can be captured in a graph, once a kernel with `symm` tensors
 * has met its largest call. A stream that is not the previous call's is made to wait for that one,
 * which must still exist. */
tutti_status tutti_launch(tutti_kernel *kernel, uint32_t rank, const tutti_scalar *scalars, size_t scalar_count,
                          const tutti_tensor *tensors, size_t tensor_count, void *stream);

#ifdef __cplusplus
}
#endif

#endif
