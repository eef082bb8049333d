// Recording and replaying launches, for every contender alike. Each function returns a CUresult.
#include <cuda.h>

#include <algorithm>
#include <vector>

#define TRY(call) \
  if (CUresult status = call) return status

// How many launches of this kernel the GPU can hold at once.
static CUresult room_for(CUgraphNode node, int *launches) {
  CUDA_KERNEL_NODE_PARAMS kernel;
  CUlaunchAttribute cluster{CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION};
  TRY(cuGraphKernelNodeGetParams(node, &kernel));
  TRY(cuGraphKernelNodeGetAttribute(node, cluster.id, &cluster.value));
  if (!kernel.func) TRY(cuKernelGetFunction(&kernel.func, kernel.kern));
  int blocks, each = cluster.value.clusterDim.x;
  if (each > 1) {
    CUlaunchConfig config{kernel.gridDimX, 1, 1, kernel.blockDimX, 1, 1, kernel.sharedMemBytes, nullptr, &cluster, 1};
    TRY(cuOccupancyMaxActiveClusters(&blocks, kernel.func, &config));
  } else {
    CUdevice device;
    TRY(cuCtxGetDevice(&device));
    TRY(cuDeviceGetAttribute(&blocks, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
    int threads = kernel.blockDimX * kernel.blockDimY * kernel.blockDimZ;
    TRY(cuOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel.func, threads, kernel.sharedMemBytes));
  }
  *launches = std::min<int>(*launches, blocks * each / (kernel.gridDimX * kernel.gridDimY * kernel.gridDimZ));
  return CUDA_SUCCESS;
}

static CUresult instantiate(CUgraph graph, CUstream stream, CUgraphExec *executable, int *room) {
  size_t count = 0;
  TRY(cuGraphGetNodes(graph, nullptr, &count));
  std::vector<CUgraphNode> nodes(count);
  TRY(cuGraphGetNodes(graph, nodes.data(), &count));
  for (CUgraphNode node : nodes) {
    CUgraphNodeType type;
    TRY(cuGraphNodeGetType(node, &type));
    if (room && type == CU_GRAPH_NODE_TYPE_KERNEL) TRY(room_for(node, room));
  }
  if (room && !*room) return CUDA_SUCCESS;
  TRY(cuGraphInstantiateWithFlags(executable, graph, 0));
  return cuGraphUpload(*executable, stream);
}

extern "C" CUresult graph_begin(CUstream stream) {
  return cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED);
}

// If there is a `room`, it is lowered to the launches that fit at once of the kernel with fewest.
// At zero there is no executable.
extern "C" CUresult graph_end(CUstream stream, CUgraphExec *executable, int *room) {
  CUgraph graph;
  TRY(cuStreamEndCapture(stream, &graph));
  CUresult status = instantiate(graph, stream, executable, room);
  cuGraphDestroy(graph);
  return status;
}

extern "C" CUresult graph_destroy(CUgraphExec executable) { return cuGraphExecDestroy(executable); }

// Starts each rank's graph, waits for all, and gives the time of the last to start.
extern "C" CUresult graph_replay(int ranks, CUgraphExec *graphs, CUstream *streams, float *milliseconds) {
  CUcontext context;
  CUevent start, stop;
  CUstream last = streams[ranks - 1];
  TRY(cuStreamGetCtx(last, &context));
  TRY(cuCtxPushCurrent(context));
  TRY(cuEventCreate(&start, CU_EVENT_DEFAULT));
  TRY(cuEventCreate(&stop, CU_EVENT_DEFAULT));
  for (int rank = 0; rank < ranks; rank++) {
    if (rank == ranks - 1) TRY(cuEventRecord(start, last));
    TRY(cuGraphLaunch(graphs[rank], streams[rank]));
  }
  TRY(cuEventRecord(stop, last));
  for (int rank = 0; rank < ranks; rank++) TRY(cuStreamSynchronize(streams[rank]));
  TRY(cuEventElapsedTime(milliseconds, start, stop));
  TRY(cuEventDestroy(start));
  TRY(cuEventDestroy(stop));
  return cuCtxPopCurrent(&context);
}
