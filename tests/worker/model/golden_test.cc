// The CPU backend's bits, pinned. Stored caches and running fleets rely on them, and they hold in
// every release, so a change that fails here is wrong.
#include "kernels/cpu/cpu_backend.h"
#include "tests/support/running_state.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tiny_model.h"

namespace reprise {
namespace {

// Attention restarts every 256 keys, and it takes four such spans to tell merging them in order
// from merging them in pairs.
constexpr int kTwoSpans = 262;
constexpr int kFourSpans = 790;

constexpr SamplingParams kUsualSampling = {
    .temperature = 0.8F, .top_p = 0.95F, .repetition_penalty = 1.1F, .seed = 7};
constexpr SamplingParams kEverySetting = {.temperature = 1.3F,
                                          .top_k = 6,
                                          .top_p = 0.8F,
                                          .min_p = 0.35F,
                                          .repetition_penalty = 1.05F,
                                          .presence_penalty = 0.3F,
                                          .frequency_penalty = 0.2F,
                                          .choice_index = 2,
                                          .seed = 11};

struct Golden {
  TinyModelSpec model;
  uint64_t digest;
  int prompt = kTwoSpans;
  int reply = 4;
  SamplingParams sampling = kUsualSampling;
  float bias = 0;  // Of the first few ids, to have them picked again and again.
};

constexpr Golden Short(std::string_view family, std::string_view more, uint64_t digest) {
  return {
      .model = {.family = family, .head_dim = 16, .more = more}, .digest = digest, .prompt = 40};
}

constexpr std::string_view kDeepSeek = R"("n_routed_experts": 8, "num_experts_per_tok": 2,
  "n_group": 4, "topk_group": 2, "moe_intermediate_size": 32, "first_k_dense_replace": 1,
  "q_lora_rank": 16, "kv_lora_rank": 32, "qk_nope_head_dim": 16, "qk_rope_head_dim": 8,
  "v_head_dim": 16, "index_n_heads": 4, "index_head_dim": 16, "index_topk": 12,
  "rope_scaling": {"type": "yarn", "factor": 40, "mscale": 0.7, "mscale_all_dim": 1})";

constexpr std::string_view kHybrid = R"("full_attention_interval": 2, "linear_num_key_heads": 2,
  "linear_num_value_heads": 4, "linear_key_head_dim": 16, "linear_value_head_dim": 24,
  "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32,
  "shared_expert_intermediate_size": 32)";

constexpr std::array kGoldens = {
    Golden{{.family = "llama", .head_dim = 16}, 0x20EFE9A763B37512},
    Golden{{.family = "qwen2", .head_dim = 16}, 0xDF02F0F58CF7F94A},
    Golden{{.family = "qwen3", .head_dim = 16, .quantization = WeightFormat::kFp8},
           0xBC19D70F7754A3BC},
    Golden{{.family = kQwenMoeFamily, .head_dim = 16, .quantization = WeightFormat::kNvfp4},
           0xF4140AAA4ABBF3D2},
    Golden{{.family = kGlmFamily, .layers = 3, .heads = 1, .kv_heads = 1, .head_dim = 16},
           0x10C9990F81DA8AED},
    Golden{{.family = kGemmaFamily, .head_dim = 16}, 0xBCC3887031111B6C},
    Golden{.model = {.family = "qwen3", .head_dim = 16, .yarn = true},
           .digest = 0x002CA1FFE879D5B3,
           .prompt = kFourSpans},
    Golden{.model =
               {.family = kGlmFamily, .heads = 1, .kv_heads = 1, .head_dim = 16, .index_topk = 780},
           .digest = 0xF26C93A07FF4E631,
           .prompt = kFourSpans},
    Golden{.model = {.head_dim = 16},
           .digest = 0x315B3CBE402C319,
           .prompt = 3,
           .reply = 200,
           .sampling = kEverySetting,
           .bias = 3},
    Short("granite", R"("residual_multiplier": 0.22, "embedding_multiplier": 12,
      "attention_multiplier": 0.3, "logits_scaling": 10)",
          0xCFD8148C50CD4EA1),
    Short("mistral", R"("sliding_window": 9)", 0xECD6B89D7D9AB5EF),
    Short("phi3", R"("partial_rotary_factor": 0.25, "original_max_position_embeddings": 1024,
      "rope_scaling": {"type": "longrope", "short_factor": [1.1, 3], "long_factor": [2, 9]})",
          0x5886DD83F11CAAAD),
    Short("smollm3", R"("no_rope_layer_interval": 2)", 0x429EB3F03E5F0E4C),
    Short("olmo2", "", 0xE8011DC07A0D0214),
    Short("deepseek_v3", kDeepSeek, 0x38DDC356526393F1),
    Short("deepseek_v32", kDeepSeek, 0xAAA1BA88D4E064A8),
    Short("qwen3_5_text", kHybrid, 0x18FB8A94BFD4121A),
    Short("qwen3_5_moe_text", kHybrid, 0x1D4DFAC25B8E4063),
    Short("qwen3_next", kHybrid, 0x938F121FA13AF542),
    Short("llama", R"("quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 32})",
          0xFE72684367EEE7A0),
    Short("gpt_oss", R"("num_local_experts": 6, "num_experts_per_tok": 2, "sliding_window": 9,
      "quantization_config": {"quant_method": "mxfp4"})",
          0x5EFB87DEF461FF4D),
    Short("gemma4_text", R"("hidden_size_per_layer_input": 0, "sliding_window": 9,
      "global_head_dim": 32, "attention_k_eq_v": true, "final_logit_softcapping": 3,
      "enable_moe_block": true, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 32)",
          0xDB92E8608C4A2C2F),
};

StepPlan PlanOfPrompt(const Golden& golden) {
  constexpr int kBiasedIds = 8;
  StepPlan plan{.sequences = {{0, golden.prompt, 0}},
                .outputs = {{.position = golden.prompt - 1,
                             .reply_start = golden.prompt,
                             .bias_count = kBiasedIds,
                             .top_logprobs = 0,
                             .sampling = golden.sampling}}};
  for (int i = 0; i < golden.prompt; ++i) plan.tokens.push_back(i * 37 % golden.model.vocabulary);
  for (TokenId id = 0; id < kBiasedIds; ++id) plan.biases.push_back({id, golden.bias});
  return plan;
}

// Of the reply's logits, tokens and log-probabilities.
StatusOr<uint64_t> DigestOf(Backend& backend, const Golden& golden) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Model> model, MakeTinyModel(backend, golden.model));
  const CacheGrid grid = model->traits().Grid(512);
  const int pages = 2 * grid.tables();
  ASSIGN_OR_RETURN(
      const std::unique_ptr<Runner> runner,
      model->MakeRunner({512, pages + grid.states.running_pages(), 1024, golden.prompt, 1, 1}));
  StepPlan plan = PlanOfPrompt(golden);
  for (int page = 0; page < pages; ++page) plan.pages.push_back(page);
  uint64_t digest = 0;
  for (int step = 0; step < golden.reply; ++step) {
    plan.states = {};
    AddRunningState(grid.states, pages, plan);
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
  for (const char* isa : {"portable", "avx2", "avx512", "avx512-bf16"}) {
    const StatusOr<std::unique_ptr<Backend>> backend = MakeCpuBackend({.isa = isa});
    if (absl::IsFailedPrecondition(backend.status())) continue;
    ASSERT_OK(backend.status());
    for (const Golden& golden : kGoldens) {
      ASSERT_OK_AND_ASSIGN(const uint64_t digest, DigestOf(**backend, golden));
      EXPECT_EQ(fmt::format("{:#x}", digest), fmt::format("{:#x}", golden.digest))
          << golden.model.family << " on " << isa;
    }
  }
}

}  // namespace
}  // namespace reprise
