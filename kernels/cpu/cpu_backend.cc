#include "kernels/cpu/cpu_backend.h"

#include <cstdlib>

#include "kernels/cpu/attention.h"
#include "kernels/cpu/cpu_operations.h"
#include "kernels/cpu/experts.h"
#include "kernels/cpu/instruction_sets.h"
#include "kernels/cpu/packed_weight.h"
#include "kernels/host/host_program.h"
#include "kernels/host/machine.h"

namespace reprise {
namespace {

constexpr int kMaxThreads = 1024;
// For estimates of memory. Llama-3.1-70B's is 28,672.
constexpr int kWidestInput = 32768;

Status CheckSupported(const LayerShapes& shapes) {
  for (const AttentionShape& shape : shapes.attention) {
    if (shape.head_dim % 2 == 0 && shape.head_dim <= cpu::kMaxHeadDim) continue;
    return Unimplemented("head_dim is {}, and on a CPU it must be even and at most {}",
                         shape.head_dim, cpu::kMaxHeadDim);
  }
  if (!shapes.latent) return OkStatus();
  const LatentShape& latent = *shapes.latent;
  if (latent.latent_dim % 2 != 0 || latent.index_dim % 2 != 0 ||
      latent.latent_dim > cpu::kMaxHeadDim || latent.rotary_dim > cpu::kMaxRotaryDim) {
    return Unimplemented(
        "the latent has {} dimensions, its rotary key {} and index keys {}; on a CPU all must "
        "be even, the first at most {} and the second at most {}",
        latent.latent_dim, latent.rotary_dim, latent.index_dim, cpu::kMaxHeadDim,
        cpu::kMaxRotaryDim);
  }
  return OkStatus();
}

class CpuBackend final : public HostBackend {
 public:
  CpuBackend(cpu::InstructionSet instructions, int threads)
      : instructions_(instructions), threads_(threads) {}

  std::string arithmetic() const override { return std::string(cpu::kArithmetic); }
  std::string description() const override {
    return fmt::format("CPU ({}, {} thread{})", instructions_.name, threads_,
                       threads_ == 1 ? "" : "s");
  }

  int64_t ProgramBytes(const ProgramSpec& spec) const override {
    const int latent_heads = spec.shapes.latent ? spec.shapes.latent->heads : 0;
    int heads = 0;
    for (const AttentionShape& shape : spec.shapes.attention) heads = std::max(heads, shape.heads);
    // A thread's stack, its copy of a product's rows, and a gathered span of latents with two
    // softmaxes for each head.
    const int64_t fixed = (1 << 20) + sizeof(float) * cpu::kMaxProductRows * kWidestInput +
                          4 * sizeof(cpu::Softmax) * latent_heads;
    // A thread that samples or selects keys has a number for each position and two for each id.
    const int64_t sampler = 8 * (spec.max_context + int64_t{spec.vocabulary});
    // Vectors of bundles, rows and picks, which may have grown to twice their need.
    const int64_t lists = 512 * int64_t{spec.max_rows} * (heads + 2);
    return threads_ * (fixed + sampler) + lists + cpu::ExpertMixer::Bytes(spec) +
           2 * sizeof(cpu::Softmax) * cpu::Attention::kMaxStoredSpans;
  }

  StatusOr<std::unique_ptr<Weight>> MakeWeight(WeightSpec spec) override {
    return cpu::PackedWeight::Make(std::move(spec), arena_);
  }

  int KvIndex(const KvLayout& layout, KvPart part, int slot, int dim) const override {
    const int head_dim = layout.attention.head_dim;
    return part == KvPart::kKey ? layout.page_tokens * head_dim + cpu::KeyIndex(head_dim, slot, dim)
                                : cpu::ValueIndex(head_dim, slot, dim);
  }

  StatusOr<std::unique_ptr<Program>> Compile(const ProgramSpec& spec,
                                             ForwardPass forward) override {
    RETURN_IF_ERROR(CheckSupported(spec.shapes));
    return MakeHostProgram(cpu::MakeCpuOperations(spec, *instructions_.routines, threads_),
                           std::move(forward));
  }

 private:
  cpu::InstructionSet instructions_;
  int threads_;
  cpu::WeightArena arena_;
};

}  // namespace

StatusOr<std::unique_ptr<Backend>> MakeCpuBackend(const CpuOptions& options) {
  if (options.threads < 0 || options.threads > kMaxThreads) {
    return InvalidArgument("{} threads are not between 0 and {}", options.threads, kMaxThreads);
  }
  const char* from_environment = std::getenv("REPRISE_CPU_ISA");
  const bool forced = options.isa.empty() && from_environment != nullptr;
  const StatusOr<cpu::InstructionSet> instructions =
      cpu::ChooseInstructionSet(forced ? from_environment : options.isa);
  if (!instructions.ok()) {
    return forced ? WithContext(instructions.status(), "REPRISE_CPU_ISA") : instructions.status();
  }
  return std::make_unique<CpuBackend>(*instructions,
                                      options.threads > 0 ? options.threads : UsableCores());
}

}  // namespace reprise
