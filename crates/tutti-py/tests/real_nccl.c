/* A stand-in for the real NCCL. It writes each call to standard error, aborts on a handle that is
 * not its own, and moves no data but each communicator's first all-gather, which goes through files.
 *
 * As in NCCL, a communicator that does not block is made by a thread, which stores the handle last. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MARK = 0x5ea1, USAGE = 5, IN_PROGRESS = 7 };

typedef struct { char bytes[128]; } Id;
typedef struct { size_t size; unsigned magic, version; int blocking; } Config;
typedef struct {
  long mark;
  int rank, world, blocking, gathered, splits;
  _Atomic int state, aborted;
  pthread_t thread;
  char name[160];
} Comm;

static __thread int depth;

static int called(const char *name, Comm *comm) {
  if (comm->mark != MARK || comm->state == IN_PROGRESS) abort();
  fprintf(stderr, "real: %s\n", name);
  return 0;
}

static Comm *make(int rank, int world, Config *config, int blocking, const char *parent, int number, int colour) {
  Comm *comm = malloc(sizeof(Comm));
  *comm = (Comm){MARK, rank, world, config ? config->blocking != 0 : blocking};
  snprintf(comm->name, sizeof comm->name, "%.128s.%d.%d", parent, number, colour);
  return comm;
}

static void gather(Comm *comm, int round, const void *from, char *to, size_t count) {
  char name[200];
  if (depth) abort();
  sprintf(name, "%s round %d of %d", comm->name, round, comm->rank);
  FILE *file = fopen(name, "w");
  fwrite(from, 1, count, file);
  fclose(file);
  for (int rank = 0; rank < comm->world && !comm->aborted; usleep(1000)) {
    sprintf(name, "%s round %d of %d", comm->name, round, rank);
    if (!(file = fopen(name, "r"))) continue;
    rank += fread(to + rank * count, 1, count, file) == count;
    fclose(file);
  }
}

typedef struct { Comm *comm, **made; int colour, key, blocking; } Job;

static int perform(void *(*work)(void *), Job job) {
  Job *kept = memcpy(malloc(sizeof job), &job, sizeof job);
  if (job.comm->thread) pthread_join(job.comm->thread, NULL);
  job.comm->state = IN_PROGRESS;
  if (job.comm->blocking) work(kept);
  else pthread_create(&job.comm->thread, NULL, work, kept);
  return job.comm->state;
}

static void *meet(void *argument) {
  Job *job = argument;
  char all[32];
  gather(job->comm, -1, "", all, 1);
  job->comm->state = getenv("REAL_REFUSES") ? USAGE : 0;
  return NULL;
}

static void *split(void *argument) {
  Job *job = argument;
  Comm *comm = job->comm;
  int own[2] = {job->colour, job->key}, all[32][2], rank = 0, world = 0;
  gather(comm, ++comm->splits, own, (char *)all, sizeof own);
  for (int peer = 0; peer < comm->world; peer++) {
    if (all[peer][0] != own[0]) continue;
    world++;
    rank += all[peer][1] < own[1] || (all[peer][1] == own[1] && peer < comm->rank);
  }
  *job->made = own[0] < 0 ? NULL : make(rank, world, NULL, job->blocking, comm->name, comm->splits, own[0]);
  comm->state = 0;
  return NULL;
}

int ncclGetVersion(int *version) { *version = 23456; return 0; }
int ncclGetUniqueId(Id *id) { static int ids; return snprintf(id->bytes, 128, "real %d %d", getpid(), ids++) < 0; }
int ncclCommGetUniqueId(Comm *comm, Id *id) { return ncclGetUniqueId(id); }
int ncclGroupStart(void) { depth++; return 0; }
int ncclGroupEnd(void) { return depth ? depth--, 0 : USAGE; }
int ncclGroupSimulateEnd(void *estimate) { return ncclGroupEnd(); }
int ncclCommCount(Comm *comm, int *world) { *world = comm->world; return 0; }
int ncclCommUserRank(Comm *comm, int *rank) { *rank = comm->rank; return 0; }
int ncclCommGetAsyncError(Comm *comm, int *state) { if (comm->mark != MARK) abort(); *state = comm->state; return 0; }
int ncclCommRevoke(Comm *comm, int flags) { return called(__func__, comm); }
int ncclCommFinalize(Comm *comm) { return called(__func__, comm); }
int ncclCommDestroy(Comm *comm) { called(__func__, comm); return comm->mark = 0; }
int ncclSend(void *from, size_t count, int dtype, int peer, Comm *comm, void *stream) { return called(__func__, comm); }
int ncclAllReduce(void *from, void *to, size_t count, int dtype, int op, Comm *comm, void *stream) { return called(__func__, comm); }
/* One that the library in front has never heard of. */
int ncclOfTheFuture(Comm *comm) { return called(__func__, comm); }

int ncclCommAbort(Comm *comm) {
  comm->aborted = 1;
  if (comm->thread) pthread_join(comm->thread, NULL);
  called(__func__, comm);
  /* NCCL frees memory here, which waits for every kernel. */
  if (getenv("REAL_WAITS")) ((int (*)(void))dlsym(dlopen(getenv("DRIVER"), RTLD_NOW), "cuCtxSynchronize"))();
  return comm->mark = 0;
}

int ncclCommInitRankConfig(Comm **comm, int world, Id id, int rank, Config *config) {
  if (strncmp(id.bytes, "real ", 5)) return 4;
  *comm = make(rank, world, config, 1, id.bytes, 0, 0);
  return perform(meet, (Job){*comm});
}

/* It answers with success even while its thread is at work. */
int ncclCommSplit(Comm *comm, int colour, int key, Comm **made, Config *config) {
  *made = NULL;
  called(__func__, comm);
  perform(split, (Job){comm, made, colour, key, config ? config->blocking != 0 : comm->blocking});
  return 0;
}

int ncclCommShrink(Comm *comm, int *excluded, int count, Comm **made, Config *config, int flags) {
  int rank = comm->rank;
  for (int index = 0; index < count; index++) rank -= excluded[index] < comm->rank;
  *made = make(rank, comm->world - count, config, comm->blocking, comm->name, -1, excluded[0]);
  return called(__func__, comm);
}

int ncclCommGrow(Comm *comm, int world, Id *id, int rank, Comm **made, Config *config) {
  *made = make(comm ? comm->rank : rank, world, config, comm ? comm->blocking : 1, "grown", world, 0);
  return perform(meet, (Job){*made});
}

int ncclAllGather(char *from, char *to, size_t count, int dtype, Comm *comm, void *stream) {
  if (comm->gathered++) return called(__func__, comm);
  gather(comm, 0, from, to, count);
  return 0;
}
