#include "worker/constraint/mask_maker.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "kernels/contract/token_mask.h"

namespace reprise {
namespace {

constexpr std::array<TokenId, 1> kStopIds = {0};
constexpr TokenId kLetterA = 1;
constexpr TenantTag kTenant{1};
constexpr TenantTag kNeighbour{2};

// After the stop id come the words of small letters, the shortest first.
MaskMaker MakerOfWords(int size) {
  const auto vocabulary = std::make_shared<Lazy<Vocabulary>>([size] {
    std::vector<Vocabulary::Token> tokens(size);
    for (int id = 1; id < size; ++id) {
      tokens[id].bytes = tokens[(id - 1) / 26].bytes + static_cast<char>('a' + (id - 1) % 26);
    }
    return Vocabulary(std::move(tokens));
  });
  vocabulary->Get().IgnoreError();
  return {size, vocabulary, /*threads=*/1};
}

StatusOr<std::shared_ptr<Guide>> Under(MaskMaker& maker, const std::string& grammar,
                                       TenantTag tenant = kTenant,
                                       const std::vector<TokenId>& generated = {}) {
  return maker.MakeGuide({.grammar = grammar},
                         {.tenant = tenant, .stop_ids = kStopIds, .generated = generated});
}

void RunAndWait(MaskMaker& maker, std::span<MaskJob> jobs) {
  maker.Run(jobs);
  while (maker.working_ahead()) std::this_thread::yield();
}

TEST(MaskMakerTest, AnAmbiguousReplyFailsAtOnePlaceWhateverIsRemembered) {
  MaskMaker maker = MakerOfWords(27);
  // Each step is cheap after the one before it, but afresh it is as deep as the reply is long.
  const std::string grammar = R"(root ::= "a" root "b" | "a" root "c" | "d")";
  const auto fails_after = [&](int length, int drafts) {
    const std::vector<TokenId> guessed(drafts, kLetterA);
    std::vector<uint32_t> masks(1 + drafts);
    MaskJob job = {*Under(maker, grammar, kTenant, std::vector(length, kLetterA)), kTenant, guessed,
                   masks};
    while (job.status.ok() && length < 5000) {
      RunAndWait(maker, {&job, 1});
      for (int i = 0; i < job.made; ++i) job.guide->Append(kLetterA);
      length += job.made;
    }
    EXPECT_THAT(job.status.message(), testing::HasSubstr("too ambiguous"));
    return length;
  };
  const int length = fails_after(0, 0);
  EXPECT_EQ(fails_after(0, 3), length);
  for (const int known : {length / 2, length - 1, length}) EXPECT_EQ(fails_after(known, 0), length);
}

TEST(MaskMakerTest, ATenantWhoseMasksAreCostlyMakesTheRestAsideAndAlone) {
  constexpr int kSize = 50'000;
  MaskMaker maker = MakerOfWords(kSize);
  std::vector<std::vector<uint32_t>> masks(80, std::vector<uint32_t>(MaskWords(kSize)));
  std::vector<MaskJob> jobs;
  for (std::vector<uint32_t>& mask : masks) {
    const TenantTag tenant = &mask == &masks.back() ? kNeighbour : kTenant;
    jobs.push_back({*Under(maker, "root ::= [a-z]{1,100000}", tenant), tenant, {}, mask});
  }
  RunAndWait(maker, jobs);
  EXPECT_EQ(jobs.back().made, 1);
  std::erase_if(jobs, [](const MaskJob& job) { return job.made == 1; });
  EXPECT_THAT(jobs.size(), testing::AllOf(testing::Gt(0), testing::Lt(16)));
  RunAndWait(maker, jobs);
  EXPECT_EQ(std::ranges::count(jobs, 1, &MaskJob::made), std::ssize(jobs));
  EXPECT_EQ(std::ranges::count(masks, masks[0]), std::ssize(masks));
}

TEST(MaskMakerTest, TheLiveGrammarsOfATenantAreBounded) {
  MaskMaker maker = MakerOfWords(27);
  const auto large = [](int number) {
    return std::string(2 << 20, static_cast<char>('a' + number));
  };
  std::vector<std::shared_ptr<Guide>> guides(8);
  for (int i = 0; i < 8; ++i) guides[i] = Under(maker, large(i)).value();
  EXPECT_TRUE(Under(maker, large(7)).ok());
  EXPECT_TRUE(absl::IsResourceExhausted(Under(maker, large(8)).status()));
  EXPECT_TRUE(Under(maker, large(8), kNeighbour).ok());
  guides.pop_back();
  EXPECT_TRUE(Under(maker, large(8)).ok());
}

}  // namespace
}  // namespace reprise
