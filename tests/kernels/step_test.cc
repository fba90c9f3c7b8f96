// Memory, and how steps are launched, chained, refused and timed.

#include "tests/kernels/kernel_test.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

using absl::StatusCode;

TEST_P(KernelTest, MemoryIsAlignedAndStartsAsZeros) {
  for (const int bytes : {1, 1000, 1000, 3 << 20, 3 << 20}) {
    DeviceMatrix<std::byte> memory(backend(), 1, bytes);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(memory.data()) % 256, 0);
    EXPECT_EQ(Digest(memory.Download(1)), Digest(std::vector<std::byte>(bytes)));
    memory.Poison();  // The next allocation may get the same block.
  }
  EXPECT_GT(Must(backend().FreeBytes()), 0);
  EXPECT_THAT(backend().Allocate(int64_t{1} << 50).status(),
              FailsWith(StatusCode::kResourceExhausted, ""));
  EXPECT_OK(backend().Allocate(1).status());
}

TEST_P(KernelTest, CopyQueuesMoveStridedRowsAndNothingElse) {
  const Buffer pinned = Must(backend().AllocatePinned(8));
  const std::span host(DataOf<char>(pinned), 8);
  DeviceMatrix<char> device(backend(), std::vector<char>(12, '.'));
  auto* const base = reinterpret_cast<std::byte*>(device.data());
  const auto run = [&](CopyDirection direction, const std::vector<StridedCopy>& batches) {
    const auto queue = Must(backend().MakeCopyQueue(direction));
    for (const StridedCopy& copy : batches) Must(queue->Start({&copy, 1}));
    while (Must(queue->CountFinished()) < std::ssize(batches)) continue;
  };
  std::ranges::copy(std::string_view("abcdefgh"), host.begin());
  run(CopyDirection::kToDevice,
      {{base + 1, 4, pinned.get(), 3, 2, 3}, {.device = base, .host = &pinned[2], .row_bytes = 1}});
  EXPECT_EQ(std::string_view(device.Download(1).data(), 12), "cab..de..gh.");
  run(CopyDirection::kToHost, {{base + 2, 8, pinned.get(), 4, 2, 2}});
  EXPECT_EQ(std::string_view(host.data(), 8), "b.cdh.gh");
}

TEST_P(KernelTest, KvIndexGivesEachElementOfABlockItsOwnPlace) {
  for (const int page_tokens : {16, 64, 1024}) {
    for (const int head_dim : {64, 128}) {
      const KvLayout layout{{4, 2, head_dim}, page_tokens, 1};
      std::vector<bool> taken(layout.block_elements());
      for (const int index : KvIndices(backend(), layout)) taken.at(index) = true;
      EXPECT_EQ(taken, std::vector(taken.size(), true));
    }
  }
}

TEST_P(KernelTest, ALoggedPickReachesAnotherProgramAndAPlaceholderIsNeverLogged) {
  constexpr int kIds = 200;
  constexpr int kWidth = 8;
  constexpr TokenId kPlaceholder = kIds + 3;
  const RandomTensor source{.key = 11, .deviation = 1, .row_stride = kWidth};
  const auto table = Must(backend().MakeWeight({WeightUse::kVocabulary, kIds + 8, kWidth}));
  ASSERT_OK(table->Randomize(0, kIds + 8, source));
  DeviceMatrix<TokenId> log(backend(), 4, 16);
  DeviceMatrix<Bf16> out(backend(), 16, kWidth);
  DeviceMatrix<float> logits(backend(), 8, kIds);
  const auto embed = [&](Operations& ops) {
    ops.Embed(*table, 0, log.data(), out.Top(ops.rows()));
  };
  ProgramSpec spec{16, 4, kIds, 32, 16, 2, 8};
  const auto model = Must(backend().Compile(spec, embed));
  spec.pick_log = log.data();
  spec.placeholder = kPlaceholder;
  const auto drafter = Must(backend().Compile(spec, [&](Operations& ops) {
    embed(ops);
    if (ops.outputs() > 0) ops.Sample(logits.Top(ops.outputs()), 0, log.data());
  }));
  const auto expect_rows = [&](const std::vector<TokenId>& tokens) {
    std::vector<Bf16> rows;
    for (const TokenId token : tokens) {
      for (int i = 0; i < kWidth; ++i) rows.push_back(source.At(token, i));
    }
    EXPECT_TRUE(SameBits(out.Download(std::ssize(tokens)), rows, kWidth));
  };
  std::vector<float> values(logits.size());
  values[17] = values[kIds + 42] = 1;
  logits.Upload(values);
  log.Poison();

  StepPlan plan{.outputs = {{.position = 14}, {.position = 15}}};
  AddSequence(plan, 14, std::vector{5, kPlaceholder, kPlaceholder, kPlaceholder},
              std::vector{3, 1});
  RunStep(*drafter, plan);
  expect_rows(plan.tokens);
  plan.outputs.clear();
  EXPECT_FALSE(model->Launch(plan).ok());
  plan.tokens.assign(4, kLoggedToken);
  RunStep(*model, plan);
  expect_rows({5, 17, 42, 0});
}

TEST_P(KernelTest, EmbedLooksRowsUpAndLogsTokens) {
  constexpr int kWidth = 72;
  constexpr int kFirstToken = 100;
  constexpr int kTableRows = 51;
  const RandomTensor source{.key = 10, .deviation = 1, .first_index = 7, .row_stride = 1000};
  const auto table = Must(backend().MakeWeight({WeightUse::kVocabulary, kTableRows, kWidth}));
  ASSERT_OK(table->Randomize(0, 20, source));
  ASSERT_OK(table->Randomize(20, kTableRows - 20, source));
  DeviceMatrix<TokenId> log(backend(), 4, 16);
  DeviceMatrix<Bf16> out(backend(), 16, kWidth);
  log.Poison();
  const ProgramSpec spec{16, 4, 200, 32, 16, 2, 1};
  const auto program = Must(backend().Compile(spec, [&](Operations& ops) {
    ops.Embed(*table, kFirstToken, log.data(), out.Top(ops.rows()));
  }));
  out.Poison();
  StepPlan plan;
  AddSequence(plan, 14, std::vector{99, 100, 119, 120}, std::vector{3, 1});
  AddSequence(plan, 0, std::vector{150, 151, 0}, std::vector{2});
  RunStep(*program, plan);

  std::vector<Bf16> expected;
  for (const int row : {-1, 0, 19, 0, 30, -1, -1}) {
    for (int i = 0; i < kWidth; ++i) expected.push_back(row < 0 ? Bf16{} : source.At(row, i));
  }
  EXPECT_TRUE(SameBits(out.Download(7), expected, kWidth));
  std::vector<TokenId> logged(4 * 16, -1);
  for (int row = 0; const int slot : {62, 63, 16, 17, 32, 33, 34})
    logged[slot] = plan.tokens[row++];
  EXPECT_EQ(log.Download(4), logged);
}

// A model whose greedy pick after token t is t + 1.
class Counter {
 public:
  static constexpr int kTokens = 32;

  explicit Counter(Backend& backend, bool profile = false)
      : table_(ShiftedIdentity(backend, 0)),
        head_(ShiftedIdentity(backend, 1)),
        log_(backend, 4, 16),
        embedded_(backend, 16, kTokens),
        gathered_(backend, 4, kTokens),
        logits_(backend, 4, kTokens) {
    const ProgramSpec spec{16, 4, kTokens, 16, 16, 4, 4, profile};
    program_ = Must(backend.Compile(spec, [this](Operations& ops) {
      ops.Embed(*table_, 0, log_.data(), embedded_.Top(ops.rows()));
      const int outputs = ops.outputs();
      if (outputs == 0) return;
      ops.GatherOutputs(embedded_.Top(ops.rows()), gathered_.Top(outputs));
      ops.MultiplyLogits(gathered_.Top(outputs), *head_, logits_.Top(outputs));
      ops.Sample(logits_.Top(outputs), 0, log_.data());
    }));
  }

  Program& program() { return *program_; }
  std::vector<TokenId> Logged() const { return log_.Download(4); }

  std::vector<TokenId> AwaitTokens() {
    std::vector<TokenId> tokens;
    for (const Pick& pick : Must(program_->Await())) tokens.push_back(pick.token);
    return tokens;
  }

  // One row and one output for each token, sequence i being in page i.
  static StepPlan Decode(int position, const std::vector<TokenId>& tokens) {
    StepPlan plan;
    for (int i = 0; i < std::ssize(tokens); ++i) {
      AddSequence(plan, position, {&tokens[i], 1}, {&i, 1});
      plan.outputs.push_back({.sequence = i, .position = position});
    }
    return plan;
  }

 private:
  static std::unique_ptr<Weight> ShiftedIdentity(Backend& backend, int shift) {
    std::vector<Bf16> values(kTokens * kTokens);
    for (int t = 0; t < kTokens; ++t) values[(t + shift) % kTokens * kTokens + t] = ToBf16(1);
    return MakeFilledWeight(backend, {WeightUse::kVocabulary, kTokens, kTokens}, values);
  }

  std::unique_ptr<Weight> table_;
  std::unique_ptr<Weight> head_;
  DeviceMatrix<TokenId> log_;
  DeviceMatrix<Bf16> embedded_;
  DeviceMatrix<Bf16> gathered_;
  DeviceMatrix<float> logits_;
  std::unique_ptr<Program> program_;
};

TEST_P(KernelTest, OutputsMayBeAnyRowsInAnyOrderOrNone) {
  Counter counter(backend());
  StepPlan plan;
  AddSequence(plan, 0, std::vector{5, 9, 13}, std::vector{2});
  AddSequence(plan, 4, std::vector{20, 25}, std::vector{0});
  ASSERT_OK(counter.program().Launch(plan));
  EXPECT_EQ(counter.AwaitTokens(), std::vector<TokenId>());
  plan.outputs = {{1, 5}, {0, 0}, {0, 2}};
  ASSERT_OK(counter.program().Launch(plan));
  EXPECT_EQ(counter.AwaitTokens(), (std::vector{26, 6, 14}));
}

TEST_P(KernelTest, AStepQueuedBehindAnotherReadsItsPicks) {
  Counter counter(backend());
  ASSERT_OK(counter.program().Launch(Counter::Decode(0, {0, 10, 20})));
  std::vector<TokenId> expected = {1, 11, 21};
  for (int position = 1; position < 10; ++position) {
    // The sequences trade picks, so that reading the wrong one shows.
    ASSERT_OK(counter.program().Launch(
        Counter::Decode(position, {PreviousPick(1), PreviousPick(2), PreviousPick(0)})));
    EXPECT_EQ(counter.AwaitTokens(), expected);
    expected = {expected[1] + 1, expected[2] + 1, expected[0] + 1};
  }
  EXPECT_EQ(counter.AwaitTokens(), expected);
  EXPECT_EQ(counter.Logged()[1], 11);
  // Picks stay to be read after they are awaited, also by a step of another size.
  ASSERT_OK(counter.program().Launch(Counter::Decode(10, {PreviousPick(2)})));
  EXPECT_EQ(counter.AwaitTokens(), std::vector{expected[2] + 1});
}

TEST_P(KernelTest, MasksComeAfterTheStepBeforeIsAwaited) {
  Counter counter(backend());
  Program& program = counter.program();
  ASSERT_OK(program.Launch(Counter::Decode(0, {0, 10, 20})));
  std::vector<TokenId> expected = {1, 11, 21};
  for (int position = 1; position < 6; ++position) {
    StepPlan plan = Counter::Decode(position, {PreviousPick(0), PreviousPick(1), PreviousPick(2)});
    plan.outputs[0].mask = 0;
    plan.outputs[2].mask = 1;
    ASSERT_OK(program.Launch(plan));
    EXPECT_EQ(counter.AwaitTokens(), expected);
    EXPECT_THAT(program.Await().status(), FailsWith(StatusCode::kInternal, "lacks its masks"));
    EXPECT_THAT(program.Launch(plan), FailsWith(StatusCode::kInternal, "lacks its masks"));
    EXPECT_THAT(program.SupplyMasks(std::vector{1U}), FailsWith(StatusCode::kInternal, "words"));
    EXPECT_THAT(program.SupplyMasks(std::vector{1U, 0U}),
                FailsWith(StatusCode::kInternal, "no id"));
    // The first mask makes its sequence jump, and the second allows the model's own pick.
    expected = {expected[0] + 3, expected[1] + 1, expected[2] + 1};
    ASSERT_OK(program.SupplyMasks(std::vector{1U << expected[0], 0xFFFF0001U}));
  }
  EXPECT_EQ(counter.AwaitTokens(), expected);
  EXPECT_THAT(program.SupplyMasks(std::vector{1U}), FailsWith(StatusCode::kInternal, "words"));
  // A program can be dropped while a step waits.
  StepPlan plan = Counter::Decode(6, {0});
  plan.outputs[0].mask = 0;
  ASSERT_OK(program.Launch(plan));
}

TEST_P(KernelTest, AMalformedStepIsRefusedAndHarmsNothing) {
  Counter counter(backend());
  Program& program = counter.program();
  const std::vector<std::function<void(StepPlan&)>> faults = {
      [](StepPlan& plan) { plan = {}; },
      [](StepPlan& plan) { plan.tokens[0] = Counter::kTokens; },
      [](StepPlan& plan) { plan.tokens[0] = PreviousPick(0); },
      [](StepPlan& plan) { plan.pages[0] = 4; },
      [](StepPlan& plan) { plan.pages.clear(); },
      [](StepPlan& plan) { plan.sequences[0].first_position = 16; },
      [](StepPlan& plan) { plan.sequences[0].rows = 2; },
      [](StepPlan& plan) { plan.outputs[0].position = 1; },
      [](StepPlan& plan) { plan.outputs[0].bias_count = 1; },
      [](StepPlan& plan) { plan.outputs[0].mask = 1; },
      [](StepPlan& plan) { plan.biases = {{Counter::kTokens, 1}}; },
  };
  for (size_t i = 0; i < faults.size(); ++i) {
    StepPlan plan = Counter::Decode(0, {3});
    faults[i](plan);
    EXPECT_THAT(program.Launch(plan), FailsWith(StatusCode::kInternal, "")) << "fault " << i;
  }
  EXPECT_FALSE(program.Await().ok());
  for (int i = 0; i < kMaxStepsInFlight; ++i) ASSERT_OK(program.Launch(Counter::Decode(i, {i})));
  EXPECT_FALSE(program.Launch(Counter::Decode(0, {3})).ok());
  for (int i = 0; i < kMaxStepsInFlight; ++i) EXPECT_EQ(counter.AwaitTokens(), std::vector{i + 1});
}

TEST_P(KernelTest, TheProfileCountsAwaitedSteps) {
  for (const bool profile : {false, true}) {
    Counter counter(backend(), profile);
    for (int step = 0; step < 3; ++step) RunStep(counter.program(), Counter::Decode(step, {1}));
    const std::vector<OperationTime> times = counter.program().Profile();
    EXPECT_EQ(times.size(), profile ? 4 : 0);
    for (const OperationTime& time : times) {
      EXPECT_EQ(time.calls, 3) << time.name;
      EXPECT_GE(time.seconds, 0) << time.name;
    }
  }
}

}  // namespace
}  // namespace reprise
