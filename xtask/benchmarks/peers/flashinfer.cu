// Launches vLLM's and TensorRT-LLM's kernels from FlashInfer's headers, at any shape. All is bf16.
#include <cuda_runtime.h>

#include <type_traits>

// `cargo xtask bench` has TensorRT-LLM's launcher read this for the number of multiprocessors.
static int allowed_blocks;

#include <flashinfer/comm/trtllm_allreduce_fusion.cuh>
#include <flashinfer/comm/vllm_custom_all_reduce.cuh>

namespace trt = flashinfer::trtllm_allreduce_fusion;
using bf16 = __nv_bfloat16;

template <typename Launch> static cudaError_t for_world(int world, Launch launch) {
  switch (world) {
    case 2: return launch(std::integral_constant<int, 2>());
    case 4: return launch(std::integral_constant<int, 4>());
    case 8: return launch(std::integral_constant<int, 8>());
    default: return cudaErrorInvalidValue;
  }
}

extern "C" size_t vllm_signal_bytes() { return sizeof(vllm::Signal); }

// `inputs` lies on the device, and lists every rank's input. `staged`, if given, is this rank's of
// those, into which `x` is first copied.
extern "C" cudaError_t vllm_all_reduce(int world, int rank, vllm::RankData *inputs, vllm::RankSignals *signals, bf16 *x,
                                       bf16 *staged, bf16 *out, int vectors, int shots, int blocks, int threads,
                                       cudaStream_t stream) {
  if (staged) cudaMemcpyAsync(staged, x, 16ul * vectors, cudaMemcpyDeviceToDevice, stream);
  return for_world(world, [&](auto ranks) {
    auto kernel = shots == 1 ? vllm::cross_device_reduce_1stage<bf16, ranks> : vllm::cross_device_reduce_2stage<bf16, ranks>;
    kernel<<<blocks, threads, 0, stream>>>(inputs, *signals, signals->signals[rank], out, rank, vectors);
    return cudaGetLastError();
  });
}

struct Shape {
  int shots;
  // 0 for none, 1 for a trigger at the kernel's end, 2 for one at its start.
  int overlap;
  int blocks;
  // The blocks of a token. With 0 the launcher picks the shape itself, on at most `blocks`.
  int cluster;
};

template <trt::AllReduceFusionPattern Pattern, int Ranks>
static cudaError_t trtllm_launch(trt::AllReduceFusionParams<bf16> const &call, Shape shape) {
  if (!shape.cluster) {
    allowed_blocks = shape.blocks;
    return trt::allreduce_fusion_kernel_launcher<Pattern, bf16, Ranks, false>(call, shape.overlap);
  }
  cudaLaunchAttribute attributes[2] = {{cudaLaunchAttributeProgrammaticStreamSerialization}, {cudaLaunchAttributeClusterDimension}};
  attributes[0].val.programmaticStreamSerializationAllowed = shape.overlap != 0;
  attributes[1].val.clusterDim = {unsigned(shape.cluster), 1, 1};
  cudaLaunchConfig_t config{dim3(shape.blocks), dim3(call.hidden_dim / 8 / shape.cluster), 0, call.stream, attributes,
                            shape.cluster > 1 ? 2u : 1u};
  if (shape.shots == 1)
    return call.trigger_completion_at_end ? trt::launch_oneshot_lamport<Pattern, bf16, Ranks, false, true>(call, config)
                                          : trt::launch_oneshot_lamport<Pattern, bf16, Ranks, false, false>(call, config);
  std::array<int, Ranks> firsts, counts;
  for (int rank = 0, tokens = call.size / call.hidden_dim, first = 0; rank < Ranks; first += counts[rank++]) {
    firsts[rank] = first;
    counts[rank] = (tokens + Ranks - 1 - rank) / Ranks;
  }
  return trt::launch_twoshot_sync<Pattern, bf16, Ranks, false>(call, config, firsts, counts);
}

// With a `residual` it is the kernel that adds that in place and normalises.
extern "C" cudaError_t trtllm_all_reduce(int world, int rank, void **workspace, bf16 *x, bf16 *residual, bf16 *weight,
                                         bf16 *out, int elements, int hidden, Shape const *shape, cudaStream_t stream) {
  trt::AllReduceFusionParams<bf16> call{world, rank, elements, hidden, workspace, x, out, residual, residual, out};
  call.rms_gamma = weight;
  call.rms_eps = 1e-6f;
  call.use_oneshot = shape->shots == 1;
  call.trigger_completion_at_end = shape->overlap != 2;
  call.stream = stream;
  return for_world(world, [&](auto ranks) {
    return residual ? trtllm_launch<trt::AllReduceFusionPattern::kARResidualRMSNorm, ranks>(call, *shape)
                    : trtllm_launch<trt::AllReduceFusionPattern::kAllReduce, ranks>(call, *shape);
  });
}
