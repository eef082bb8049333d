// Launches TensorRT-LLM's one-sided all-to-all from FlashInfer's source. The tokens are bf16.
#include <flashinfer/comm/moeAlltoAllKernels.cu>

namespace moe = tensorrt_llm::kernels::moe_comm;

// One rank's memory. Peers reach the first five.
struct Rank {
  void *rows, *experts, *gates;
  int *counts;
  uint32_t *flags;
  void *x;
  int *ids;
  void *weights, *out;
  // The round, the tokens that are done, those sent to each rank, and where each choice went.
  uint32_t *round;
  int *done, *sent, *holders, *slots;
};

struct Shape {
  int world, tokens, hidden, choices, experts, pdl;
};

// A wait traps after about a second.
static constexpr int64_t PATIENCE = moe::kAssumedClockHz;

template <typename Params> static Params common(Rank const *all, int rank, Shape shape, cudaStream_t stream) {
  Params params{};
  params.ep_size = shape.world;
  params.ep_rank = rank;
  params.local_num_tokens = params.max_tokens_per_rank = shape.tokens;
  params.top_k = shape.choices;
  params.flag_val = all[rank].round;
  params.topk_target_ranks = all[rank].holders;
  params.topk_target_indices = all[rank].slots;
  params.timeout_cycles = PATIENCE;
  params.enable_pdl = shape.pdl;
  params.stream = stream;
  return params;
}

// Dispatches, and combines the rows where they have landed.
extern "C" cudaError_t there_and_back(Rank const *all, int rank, Shape shape, cudaStream_t stream) {
  Rank const &own = all[rank];
  auto there = common<moe::MoeA2ADispatchParams>(all, rank, shape, stream);
  auto back = common<moe::MoeA2ACombineParams>(all, rank, shape, stream);
  there.num_experts = shape.experts;
  there.token_selected_experts = own.ids;
  there.num_payloads = 3;
  there.payloads[0] = {own.x, 2, shape.hidden};
  there.payloads[1] = {own.ids, 4, shape.choices};
  there.payloads[2] = {own.weights, 4, shape.choices};
  there.local_token_counter = own.done;
  there.send_counters = own.sent;
  back.dtype = tensorrt_llm::DataType::kBF16;
  back.source_payload = own.rows;
  back.output_data = own.out;
  back.elements_per_token = shape.hidden;
  back.source_stride_per_token = back.workspace_stride_per_token = 2 * shape.hidden;
  back.wire_bytes_per_token = back.reduce_stride_per_token = 2 * shape.hidden;
  back.recv_counters = own.counts;
  for (int peer = 0; peer < shape.world; peer++) {
    there.recv_buffers[peer][0] = all[peer].rows;
    there.recv_buffers[peer][1] = all[peer].experts;
    there.recv_buffers[peer][2] = all[peer].gates;
    there.recv_counters[peer] = all[peer].counts;
    there.completion_flags[peer] = all[peer].flags;
    back.completion_flags[peer] = all[peer].flags + shape.world;
    back.combine_input_buffers[peer] = static_cast<uint8_t *>(all[peer].rows);
  }
  moe::moe_a2a_prepare_dispatch_launch(there);
  moe::moe_a2a_dispatch_launch(there);
  moe::moe_a2a_prepare_combine_launch(back);
  moe::moe_a2a_combine_launch(back);
  return cudaGetLastError();
}
