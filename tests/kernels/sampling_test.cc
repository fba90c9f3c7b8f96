#include <algorithm>
#include <cmath>
#include <set>

#include "kernels/contract/token_mask.h"
#include "kernels/reference/reference_sampler.h"
#include "tests/kernels/kernel_test.h"

namespace reprise {
namespace {

struct Draw {
  std::vector<float> logits;
  SamplingParams params;
  std::vector<TokenId> history = {0};
  int reply_start = 1;
  std::vector<LogitBias> biases;
  int top_logprobs = -1;
  // Rows of the same sequence that follow the output's in its step, as drafts do.
  std::vector<TokenId> later_tokens;
  std::vector<uint32_t> mask;  // Empty if it has none.
  TokenId given = -1;

  StepOutput output() const {
    return {.position = static_cast<int32_t>(history.size()) - 1,
            .reply_start = reply_start,
            .bias_count = static_cast<int32_t>(biases.size()),
            .top_logprobs = top_logprobs,
            .sampling = params,
            .given = given};
  }
};

class SamplerRig {
 public:
  static constexpr int kMaxDraws = 32;
  static constexpr int kMaxHistory = 44;

  // Only the first `block` draws of a step may have masks.
  SamplerRig(Backend& backend, int vocabulary, int padding, int block = kMaxDraws)
      : columns_(vocabulary + padding),
        table_(MakeFilledWeight(backend, {WeightUse::kVocabulary, vocabulary, 8},
                                std::vector<Bf16>(vocabulary * 8))),
        log_(backend, kPages, kPageTokens),
        embedded_(backend, kMaxDraws * kMaxHistory, 8),
        logits_(backend, kMaxDraws, columns_) {
    const ProgramSpec spec{.page_tokens = kPageTokens,
                           .pages = kPages,
                           .vocabulary = vocabulary,
                           .max_context = kPagesEach * kPageTokens,
                           .max_rows = kMaxDraws * kMaxHistory,
                           .max_sequences = kMaxDraws,
                           .max_outputs = kMaxDraws};
    program_ = Must(backend.Compile(spec, [this, block](Operations& ops) {
      ops.Embed(*table_, 0, log_.data(), embedded_.Top(ops.rows()));
      // In two blocks, of which only the first waits for masks.
      const Matrix<float> all = logits_.Top(ops.outputs());
      const int first = std::min(all.rows, block);
      if (all.rows > first) {
        ops.Sample({all.Row(first), all.rows - first, all.columns}, first, log_.data());
      }
      if (first > 0) ops.Sample(logits_.Top(first), 0, log_.data());
    }));
  }

  // Each history but its last token goes in a step before the one that samples.
  std::vector<Pick> Run(const std::vector<Draw>& draws) {
    const std::vector<int32_t> pages = random_.Shuffled(kPages);
    StepPlan before;
    StepPlan plan;
    std::vector<float> logits;
    std::vector<uint32_t> masks;
    for (int i = 0; i < std::ssize(draws); ++i) {
      const Draw& draw = draws[i];
      StepOutput& output = plan.outputs.emplace_back(draw.output());
      output.sequence = i;
      if (!draw.mask.empty()) output.mask = masks.size() / draw.mask.size();
      masks.insert(masks.end(), draw.mask.begin(), draw.mask.end());
      output.first_bias = std::ssize(plan.biases);
      plan.biases.insert(plan.biases.end(), draw.biases.begin(), draw.biases.end());
      const std::span own_pages = RowsOf(pages, kPagesEach, i);
      if (output.position > 0) {
        AddSequence(before, 0, std::span(draw.history).first(output.position), own_pages);
      }
      std::vector<TokenId> tokens = draw.later_tokens;
      tokens.insert(tokens.begin(), draw.history.back());
      AddSequence(plan, output.position, tokens, own_pages);
      logits.insert(logits.end(), draw.logits.begin(), draw.logits.end());
      logits.resize((i + 1) * columns_, i % 2 == 0 ? 1e38F : NAN);  // Padding.
    }
    if (!before.sequences.empty()) RunStep(*program_, before);
    logits_.Upload(logits);
    Must(program_->Launch(plan));
    if (!masks.empty()) Must(program_->SupplyMasks(masks));
    std::vector<Pick> picks = Must(program_->Await());
    EXPECT_TRUE(SameBits(logits_.Download(std::ssize(draws)), logits, columns_));
    return picks;
  }

  Pick One(const Draw& draw) { return Run({draw}).at(0); }

  // How often each token is picked as the seed, the choice and the position vary.
  std::vector<int> Counts(const Draw& draw, int steps) {
    std::vector<int> counts(draw.logits.size());
    std::vector<Draw> draws(kMaxDraws, draw);
    for (int step = 0; step < steps; ++step) {
      for (int i = 0; i < kMaxDraws; ++i) {
        draws[i].params.seed = step;
        draws[i].params.choice_index = i % 8;
        draws[i].history.resize(1 + i / 8);
      }
      for (const Pick& pick : Run(draws)) ++counts.at(pick.token);
    }
    return counts;
  }

 private:
  static constexpr int kPageTokens = 16;
  static constexpr int kPagesEach = 3;
  static constexpr int kPages = kMaxDraws * kPagesEach;

  Random random_{8};
  int columns_;
  std::unique_ptr<Weight> table_;
  DeviceMatrix<TokenId> log_;
  DeviceMatrix<Bf16> embedded_;
  DeviceMatrix<float> logits_;
  std::unique_ptr<Program> program_;
};

// Every bit of a pick that the contract specifies.
std::string Describe(const Pick& pick, int top_logprobs) {
  if (!pick.finite) return fmt::format("not finite, token {}", pick.token);
  std::string text = fmt::format("token {}, hash {:x}", pick.token, pick.logits_hash);
  if (top_logprobs < 0) return text;
  text += fmt::format(", logprob {}, rank {}, top", pick.logprob, pick.rank);
  for (const TokenLogprob& each : std::span(pick.top).first(pick.top_count)) {
    text += fmt::format(" {}:{}", each.id, each.logprob);
  }
  return text;
}

std::vector<float> RandomLogits(Random& random, int vocabulary) {
  std::vector<float> logits =
      random.NormalFloats(vocabulary, random.OneOf({1e-3F, 1.0F, 3.0F, 3.0F, 12.0F, 1e30F}));
  switch (random.Below(6)) {
    case 0:  // Many ties, some between -0 and +0.
      for (float& logit : logits) logit = std::trunc(logit);
      break;
    case 1:  // Ties for the best.
      for (float& logit : logits) logit = std::min(logit, 1.0F);
      break;
    case 2:
      logits[random.OneOf({0, vocabulary / 2, vocabulary - 1})] = 14;
      break;
    default:
      break;
  }
  return logits;
}

Draw RandomDraw(Random& random, int vocabulary) {
  Draw draw{.logits = RandomLogits(random, vocabulary),
            .params = {.temperature = random.OneOf({0.0F, 1e-6F, 0.3F, 1.0F, 1.0F, 2.0F, 100.0F}),
                       .top_k = random.OneOf({0, 0, 0, 1, 2, 40, 3000, vocabulary, INT32_MAX}),
                       .top_p = random.OneOf({1.0F, 1.0F, 1.0F, 0.0F, 0.3F, 0.9F, 0.999999F}),
                       .min_p = random.OneOf({0.0F, 0.0F, 0.0F, 0.0F, 1e-40F, 0.05F, 1.0F}),
                       .repetition_penalty = random.OneOf({1.0F, 1.0F, 1.0F, 0.01F, 1.3F, 100.0F}),
                       .presence_penalty = random.OneOf({0.0F, 0.0F, 0.0F, -2.0F, 0.7F}),
                       .frequency_penalty = random.OneOf({0.0F, 0.0F, 0.0F, -0.3F, 2.0F}),
                       .choice_index = static_cast<uint32_t>(random.Below(3)),
                       .seed = random.Bits()},
            .top_logprobs = random.OneOf({-1, -1, 0, 1, 5, kMaxTopLogprobs})};
  // Penalties and biases must fall on the best ids to matter.
  const auto best =
      static_cast<TokenId>(std::ranges::max_element(draw.logits) - draw.logits.begin());
  const auto some_id = [&] {
    return random.OneOf({best, vocabulary - 1, random.Below(vocabulary)});
  };
  draw.history.resize(1 + random.Below(SamplerRig::kMaxHistory));
  std::ranges::generate(draw.history, some_id);
  draw.reply_start = 1 + random.Below(std::ssize(draw.history));
  draw.later_tokens.assign(random.Below(3), best);
  std::set<TokenId> biased;
  for (int i = random.OneOf({0, 0, 3, kMaxLogitBiases}); i > 0; --i) biased.insert(some_id());
  for (const TokenId id : biased) draw.biases.push_back({id, random.OneOf({-100.0F, -1.5F, 4.0F})});
  if (random.Below(2) == 0) {
    const uint32_t words = random.OneOf({0U, 0U, 0x11111111U, kAllAllowed});
    draw.mask.assign(MaskWords(vocabulary), words);
    if (random.Below(4) > 0) Forbid(draw.mask.data(), best);
    for (int i = random.OneOf({1, 2, 50}); i > 0; --i)
      Allow(draw.mask.data(), random.Below(vocabulary));
  }
  return draw;
}

TEST_P(KernelTest, SamplingEqualsItsDefinitionInEveryBit) {
  struct Size {
    int vocabulary;
    int padding;
    int steps;
  };
  for (const auto& [vocabulary, padding, steps] :
       {Size{1, 7, 2}, {5, 0, 10}, {1003, 21, 30}, {128'256, 64, gpu() ? 5 : 2}}) {
    SamplerRig rig(backend(), vocabulary, padding);
    Random random(vocabulary);
    for (int step = 0; step < steps; ++step) {
      std::vector<Draw> draws(step == 1 ? 1 : SamplerRig::kMaxDraws - random.Below(20));
      for (Draw& draw : draws) draw = RandomDraw(random, vocabulary);
      const std::vector<Pick> picks = rig.Run(draws);
      ASSERT_EQ(picks.size(), draws.size());
      for (size_t i = 0; i < draws.size(); ++i) {
        const Draw& draw = draws[i];
        const Pick defined = ReferenceSample(draw.logits, draw.output(), draw.history, draw.biases,
                                             draw.mask.empty() ? nullptr : draw.mask.data());
        ASSERT_EQ(Describe(picks[i], draw.top_logprobs), Describe(defined, draw.top_logprobs))
            << fmt::format(
                   "{} ids, step {}, output {}: temperature {}, top-k {}, top-p {}, min-p {}",
                   vocabulary, step, i, draw.params.temperature, draw.params.top_k,
                   draw.params.top_p, draw.params.min_p);
      }
    }
  }
}

TEST_P(KernelTest, GivenTokensAreScoredInEveryBlockOfOutputs) {
  constexpr int kBlock = 8;
  for (const int vocabulary : {5, 20'011}) {
    SamplerRig rig(backend(), vocabulary, 3, kBlock);
    Random random(vocabulary);
    std::vector<Draw> draws(27);
    for (int i = 0; i < std::ssize(draws); ++i) {
      draws[i] = RandomDraw(random, vocabulary);
      if (i >= kBlock) draws[i].mask.clear();
      if (i % 3 != 0) draws[i].given = random.OneOf({0, vocabulary - 1, random.Below(vocabulary)});
    }
    for (int i = 0; const Pick& pick : rig.Run(draws)) {
      const Draw& draw = draws[i++];
      const Pick defined = ReferenceSample(draw.logits, draw.output(), draw.history, draw.biases,
                                           draw.mask.empty() ? nullptr : draw.mask.data());
      ASSERT_EQ(Describe(pick, draw.top_logprobs), Describe(defined, draw.top_logprobs)) << i;
    }
  }
  SamplerRig rig(backend(), 4, 4);
  const std::vector<float> logits = {1, 7, 1, 3};
  const Pick listed = rig.One({.logits = logits, .top_logprobs = 4});
  for (int rank = 1; const TokenId id : {1, 3, 0, 2}) {
    const Pick scored = rig.One({.logits = logits, .top_logprobs = 0, .given = id});
    EXPECT_EQ(scored.token, id);
    EXPECT_EQ(BitsOf(scored.logprob), BitsOf(listed.top[rank - 1].logprob));
    EXPECT_EQ(scored.rank, rank++);
  }
}

TEST_P(KernelTest, AMaskComesBeforeTheFiltersAndLeavesTheEvidenceAlone) {
  SamplerRig rig(backend(), 4, 4);
  Draw draw{.logits = {9, 2, 1, 0}, .biases = {{0, 100}}, .top_logprobs = 4};
  const Pick free = rig.One(draw);
  draw.mask = {0b1100};
  for (const SamplingParams& params : {SamplingParams{},
                                       {.temperature = 1, .top_k = 1},
                                       {.temperature = 1, .top_p = 0},
                                       {.temperature = 1, .min_p = 1}}) {
    draw.params = params;
    Pick expected = free;
    expected.token = 2;
    expected.logprob = free.top[2].logprob;
    EXPECT_EQ(Describe(rig.One(draw), 4), Describe(expected, 4));
  }
  draw.params = {.temperature = 1, .top_k = 3};
  const std::vector<int> counts = rig.Counts(draw, 4);
  EXPECT_EQ(counts[0] + counts[1], 0);
  EXPECT_GT(counts[3], 0);
}

TEST_P(KernelTest, GreedyPicksFollowTiesPenaltiesAndBiases) {
  SamplerRig rig(backend(), 4, 4);
  const auto pick = [&](const SamplingParams& params, int reply_start) {
    return rig.One({{3, 2.5F, 2, -1}, params, {0, 1, 1}, reply_start}).token;
  };
  EXPECT_EQ(rig.One({{1, 7, 7, 7}}).token, 1);
  EXPECT_EQ(rig.One({{-1, -0.0F, 0, -1}}).token, 1);
  EXPECT_EQ(pick({}, 1), 0);
  EXPECT_EQ(pick({.repetition_penalty = 2}, 3), 2);     // The prompt counts.
  EXPECT_EQ(pick({.presence_penalty = 2}, 1), 0);       // It does not.
  EXPECT_EQ(pick({.presence_penalty = -0.3F}, 1), 0);   // Once for two occurrences.
  EXPECT_EQ(pick({.frequency_penalty = -0.3F}, 1), 1);  // Twice.
  EXPECT_EQ(pick({.frequency_penalty = -0.3F}, 2), 0);
  EXPECT_EQ(rig.One({.logits = {3, 2, 1, 0}, .biases = {{3, 3.5F}}}).token, 3);
  EXPECT_EQ(
      rig.One({.logits = {1, 2, 0, 0}, .params = {.repetition_penalty = 9}, .later_tokens = {1}})
          .token,
      1);
}

TEST_P(KernelTest, LogProbabilitiesAreTheModelsOwn) {
  SamplerRig rig(backend(), 4, 4);
  const std::vector logits = {std::log(0.2F), std::log(0.5F), std::log(0.1F), std::log(0.2F)};
  const Pick pick = rig.One({.logits = logits,
                             .params = {.temperature = 0.1F},
                             .biases = {{2, 100}},
                             .top_logprobs = kMaxTopLogprobs});
  EXPECT_EQ(pick.token, 2);
  EXPECT_NEAR(pick.logprob, logits[2], 1e-6);
  ASSERT_EQ(pick.top_count, 4);
  for (int rank = 0; const TokenId id : {1, 0, 3, 2}) {
    EXPECT_EQ(pick.top[rank].id, id);
    EXPECT_NEAR(pick.top[rank++].logprob, logits[id], 1e-6);
  }
}

TEST_P(KernelTest, ARowThatIsNotFiniteIsFlaggedAndHarmsNoOther) {
  constexpr int kVocabulary = 5001;
  SamplerRig rig(backend(), kVocabulary, 7);
  const Draw sound{.logits = Random(9).NormalFloats(kVocabulary, 2),
                   .params = {.temperature = 1, .top_k = 50, .top_p = 0.9F},
                   .top_logprobs = 3};
  std::vector<Draw> draws(6, sound);
  draws[0].logits[0] = NAN;
  draws[1].logits[kVocabulary - 1] = INFINITY;
  draws[2].logits[2500] = -INFINITY;
  draws[3].logits.assign(kVocabulary, NAN);
  draws[4].logits[0] = 1e38F;  // Finite until it is penalised.
  draws[4].params.repetition_penalty = 0.01F;
  const std::vector<Pick> picks = rig.Run(draws);
  for (int i = 0; i < 5; ++i) EXPECT_EQ(Describe(picks[i], 3), "not finite, token 0") << i;
  EXPECT_TRUE(picks[5].finite);
  EXPECT_EQ(Describe(picks[5], 3), Describe(rig.One(sound), 3));
}

TEST_P(KernelTest, DrawsFollowTheFilteredSoftmax) {
  const std::vector<double> odds = {0.1, 0.3, 0.02, 0.2, 0.1, 0.04, 0.18, 0.06};
  Draw draw;
  for (const double each : odds) draw.logits.push_back(static_cast<float>(std::log(each)));
  struct Variant {
    SamplingParams params;
    double least_kept;
  };
  SamplerRig rig(backend(), std::ssize(odds), 0);
  for (const auto& [params, least_kept] : {
           Variant{{.temperature = 1}, 0},
           {{.temperature = 2.5F}, 0},
           {{.temperature = 0.6F, .top_k = 4}, 0.1},  // The fourth is tied, so five stay.
           {{.temperature = 1, .top_p = 0.6F}, 0.18},
           {{.temperature = 1, .top_k = 3, .top_p = 0.6F}, 0.2},
           {{.temperature = 1, .min_p = 0.17F}, 0.06},
       }) {
    constexpr int kSteps = 100;
    draw.params = params;
    const std::vector<int> counts = rig.Counts(draw, kSteps);
    std::vector<double> shares;
    double total = 0;
    for (const double each : odds) {
      total += shares.emplace_back(each >= least_kept ? std::pow(each, 1 / params.temperature) : 0);
    }
    double chi_square = 0;
    for (size_t id = 0; id < odds.size(); ++id) {
      const double expected = shares[id] / total * kSteps * SamplerRig::kMaxDraws;
      if (counts[id] != expected) chi_square += std::pow(counts[id] - expected, 2) / expected;
    }
    // With 7 degrees of freedom or fewer, a fair sampler exceeds this once in 10,000 times.
    EXPECT_LT(chi_square, 29.9) << "keeping odds from " << least_kept;
  }
}

}  // namespace
}  // namespace reprise
