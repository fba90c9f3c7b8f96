// The CPU backend's bits, pinned. Stored caches and running fleets rely on them, so a change that
// fails here needs a new kNumericsVersion, and then new digests.
#include "kernels/cpu/cpu_backend.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tiny_model.h"

namespace reprise {
namespace {

constexpr int kPinnedVersion = 1;

struct Golden {
  TinyModelSpec model;
  uint64_t digest;
};

constexpr std::array kGoldens = {
    Golden{{.family = "llama", .head_dim = 16}, 0x20EFE9A763B37512},
    Golden{{.family = "qwen2", .head_dim = 16}, 0xDF02F0F58CF7F94A},
    Golden{{.family = "qwen3", .head_dim = 16, .quantization = Quantization::kFp8},
           0xBC19D70F7754A3BC},
    Golden{{.family = kQwenMoeType, .head_dim = 16, .quantization = Quantization::kNvfp4},
           0xF4140AAA4ABBF3D2},
    Golden{{.family = kGlmType, .layers = 3, .heads = 1, .kv_heads = 1, .head_dim = 16},
           0x10C9990F81DA8AED},
};

// The logits, tokens and log-probabilities of a prompt that crosses a span, and of a short reply.
StatusOr<uint64_t> DigestOf(Backend& backend, const TinyModelSpec& spec) {
  constexpr int kPrompt = 262;
  ASSIGN_OR_RETURN(const std::unique_ptr<Model> model, MakeTinyModel(backend, spec));
  ASSIGN_OR_RETURN(const std::unique_ptr<Runner> runner,
                   model->MakeRunner({512, 1, 512, kPrompt, 1, 1}));
  StepPlan plan{
      .sequences = {{0, kPrompt, 0}},
      .pages = {0},
      .outputs = {
          {.position = kPrompt - 1,
           .reply_start = kPrompt,
           .top_logprobs = 0,
           .sampling = {
               .temperature = 0.8F, .top_p = 0.95F, .repetition_penalty = 1.1F, .seed = 7}}}};
  for (int i = 0; i < kPrompt; ++i) plan.tokens.push_back(i * 37 % spec.vocabulary);
  uint64_t digest = 0;
  for (int step = 0; step < 4; ++step) {
    RETURN_IF_ERROR(runner->Launch(plan));
    ASSIGN_OR_RETURN(const std::vector<Pick> picks, runner->Await());
    for (const uint64_t part : {picks[0].logits_hash, static_cast<uint64_t>(picks[0].token),
                                uint64_t{BitsOf(picks[0].logprob)}}) {
      digest = RandomBits(digest, part);
    }
    plan.sequences = {{++plan.outputs[0].position, 1, 0}};
    plan.tokens = {PreviousPick(0)};
  }
  return digest;
}

TEST(GoldenTest, EveryInstructionSetGivesThePinnedBits) {
  ASSERT_EQ(kNumericsVersion, kPinnedVersion) << "pin the new version's digests";
  for (const char* isa : {"portable", "avx2", "avx512", "avx512-bf16"}) {
    const StatusOr<std::unique_ptr<Backend>> backend = MakeCpuBackend({.isa = isa});
    if (absl::IsFailedPrecondition(backend.status())) continue;
    ASSERT_OK(backend.status());
    for (const Golden& golden : kGoldens) {
      ASSERT_OK_AND_ASSIGN(const uint64_t digest, DigestOf(**backend, golden.model));
      EXPECT_EQ(fmt::format("{:#x}", digest), fmt::format("{:#x}", golden.digest))
          << golden.model.family << " on " << isa;
    }
  }
}

}  // namespace
}  // namespace reprise
