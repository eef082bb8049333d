/* Calls every function of the header. It runs in this folder, and its status is 0 if all went well. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tutti.h"

#define EXPECT(holds) \
  do { if (!(holds)) { fprintf(stderr, "line %d: %s\n", __LINE__, tutti_error()); exit(1); } } while (0)
#define OK(call) EXPECT((call) == TUTTI_OK)

enum { WORLD = 2, M = 5, H = 8, STRIDE = 11 };

static float shared(int rank, int m, int h) { return 1000 * rank + 8 * m + h; }
static float row(int rank, int m, int h) { return 100 * rank + STRIDE * m + h; }

static void mix(void) {
  tutti_options options = {.deadline_seconds = 120, .scratch_bytes = 1 << 24};
  tutti_group *group;
  tutti_kernel *kernel, *none;
  tutti_buffer *buffers[3];
  float values[M * STRIDE];
  OK(tutti_group_create("cpu", WORLD, &options, &group));
  OK(tutti_kernel_load(group, "host", "T=f32,H=8", &kernel));
  EXPECT(tutti_kernel_load(group, "gpu", NULL, &none) == TUTTI_BUNDLE && strstr(tutti_error(), "sm_80"));
  for (int i = 0; i < 3; i++) OK(tutti_buffer_create(group, sizeof values, &buffers[i]));

  for (int rank = 0; rank < WORLD; rank++) {
    for (int i = 0; i < M * H; i++) values[i] = shared(rank, i / H, i % H);
    OK(tutti_buffer_write(buffers[0], rank, 0, values, M * H * sizeof(float)));
    for (int i = 0; i < M * STRIDE; i++) values[i] = row(rank, i / STRIDE, i % STRIDE);
    OK(tutti_buffer_write(buffers[1], rank, 0, values, sizeof values));
  }
  for (int rank = 0; rank < WORLD; rank++) {
    uint64_t strides[] = {STRIDE, 1};
    tutti_tensor tensors[] = {{tutti_buffer_address(buffers[0], rank), NULL},
                              {tutti_buffer_address(buffers[1], rank), strides},
                              {tutti_buffer_address(buffers[2], rank), NULL}};
    tutti_scalar scalars[] = {{"M", TUTTI_UNSIGNED, {.natural = M}},
                              {"peer", TUTTI_INTEGER, {.integer = 1}},
                              {"gain", TUTTI_REAL, {.real = 0.5}}};
    EXPECT(tutti_launch(kernel, rank, scalars, 3, tensors, 2, TUTTI_OWN_STREAM) == TUTTI_INVALID);
    OK(tutti_launch(kernel, rank, scalars, 3, tensors, 3, TUTTI_OWN_STREAM));
  }
  OK(tutti_synchronize(group));
  for (int rank = 0; rank < WORLD; rank++) {
    OK(tutti_buffer_read(buffers[2], rank, 0, values, M * H * sizeof(float)));
    for (int m = 0; m < M; m++)
      for (int h = 0; h < H; h++)
        EXPECT(values[m * H + h] == row(1 - rank, m, h) / 2 + shared(1, m, h) + row(0, m, h) + row(1, m, h));
  }
  tutti_group_destroy(group);
  tutti_kernel_destroy(kernel);
  for (int i = 0; i < 3; i++) tutti_buffer_destroy(buffers[i]);
}

/* One process's part of an all-reduce, at a size for each variant of the tuned plan. */
static void join(const tutti_id *id, int rank) {
  static float values[5000];
  tutti_group *group;
  tutti_kernel *kernel;
  tutti_buffer *buffer;
  OK(tutti_group_join("cpu", 0, id, rank, WORLD, NULL, &group));
  OK(tutti_kernel_load(group, "all_reduce", NULL, &kernel));
  OK(tutti_buffer_create(group, sizeof values, &buffer));
  for (int64_t n = 5000; n > 5; n /= 100) {
    for (int i = 0; i < n; i++) values[i] = i + rank;
    OK(tutti_buffer_write(buffer, rank, 0, values, n * sizeof(float)));
    tutti_tensor x = {tutti_buffer_address(buffer, rank), NULL}, tensors[] = {x, x};
    tutti_scalar length = {"N", TUTTI_INTEGER, {n}};
    OK(tutti_launch(kernel, rank, &length, 1, tensors, 2, TUTTI_OWN_STREAM));
    OK(tutti_buffer_read(buffer, rank, 0, values, n * sizeof(float)));
    for (int i = 0; i < n; i++) EXPECT(values[i] == 2 * i + 1);
  }
  tutti_buffer_destroy(buffer);
  tutti_kernel_destroy(kernel);
  tutti_group_destroy(group);
}

int main(void) {
  tutti_id id;
  int status;
  OK(tutti_id_create(&id));
  pid_t child = fork();
  EXPECT(child >= 0);
  join(&id, child == 0);
  if (child == 0) return 0;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
  mix();
  return 0;
}
