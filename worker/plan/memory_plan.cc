#include "worker/plan/memory_plan.h"

#include <algorithm>

#include "common/base/ceil_div.h"
#include "worker/engine/sizing.h"
#include "worker/model/load_model.h"
#include "worker/plan/tally_backend.h"

namespace reprise {
namespace {

// What is gone before a worker looks: a CUDA context with the slots that weights load through, and
// NCCL's buffers. Both are estimates.
constexpr int64_t kContextBytes = 704 << 20;
constexpr int64_t kNcclBytes = 512 << 20;

class PlannedCommunicator final : public Communicator {
 public:
  using Communicator::Communicator;
  void Run(const Transfer&) override {}
};

}  // namespace

StatusOr<MemoryPlan> PlanMemory(const Checkpoint& checkpoint, const SizingOptions& options,
                                int slices, int ranks, int64_t gpu_bytes, int64_t adapter_bytes) {
  MemoryPlan plan{.slices = std::max(slices, ranks)};
  TallyBackend backend;
  PlannedCommunicator communicator(0, ranks);  // Where cuts are uneven, rank 0 gets the most.
  ASSIGN_OR_RETURN(
      const std::unique_ptr<Model> model,
      LayOutShard(backend, checkpoint, plan.slices, ranks == 1 ? nullptr : &communicator));
  plan.weight_bytes = backend.taken_bytes();

  const int64_t free_bytes =
      gpu_bytes - plan.weight_bytes - kContextBytes - (ranks > 1 ? kNcclBytes : 0);
  const StatusOr<EngineOptions> engine = SizeEngine(options, *model,
                                                    {.is_gpu = true,
                                                     .asynchronous = true,
                                                     .free_bytes = std::max<int64_t>(free_bytes, 0),
                                                     .adapter_bytes = adapter_bytes});
  if (absl::IsResourceExhausted(engine.status())) {
    plan.shortfall = plan.weight_bytes > gpu_bytes ? "the weights alone are too large"
                     : options.max_context ? fmt::format("no room for a step and {} tokens of KV",
                                                         *options.max_context)
                                           : "no room for a step beside the weights";
    return plan;
  }
  RETURN_IF_ERROR(engine.status());
  plan.kv_tokens = int64_t{engine->pages} * options.chunk_tokens *
                   CeilDiv(engine->max_context, options.chunk_tokens) /
                   engine->PagesFor(engine->max_context);
  plan.kv_bytes = engine->pages * model->PageBytes(options.chunk_tokens);
  plan.working_bytes = gpu_bytes - plan.weight_bytes - plan.kv_bytes;
  plan.max_context = engine->max_context;
  return plan;
}

}  // namespace reprise
