#include <deque>
#include <map>

#include "scheduler/routing/slot_queue.h"
#include "tests/scheduler/prompts.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

using ::testing::ElementsAre;

class SlotQueueTest : public ::testing::Test {
 protected:
  struct Running {
    std::string label;
    std::optional<SlotQueue::Assignment> assignment;
    int64_t tokens = 0;
  };

  SlotQueue::Ticket Submit(const Tenant& tenant, const std::string& label, PromptKeys prompt,
                           int priority = 0) {
    SlotQueue::Ticket ticket =
        queue_.Enqueue({.tenant = std::make_shared<Tenant>(tenant),
                        .priority = priority,
                        .prompt = std::make_shared<PromptKeys>(std::move(prompt)),
                        .max_tokens = 4096,
                        .receiver = [this, label](std::optional<SlotQueue::Assignment> assignment) {
                          running_.push_back({.label = label, .assignment = std::move(assignment)});
                        }});
    queue_.Dispatch(kStart);
    return ticket;
  }

  // Ends the oldest running request, and returns its label.
  std::string FinishOne(int64_t computed_tokens = 100) {
    Running oldest = running_.at(0);
    running_.pop_front();
    queue_.Release(oldest.assignment.value(), computed_tokens, kStart);
    queue_.Dispatch(kStart);
    return oldest.label;
  }

  PromptKeys Fresh(int chunks = 1) { return PromptOf({{++texts_, chunks}}); }

  const Tenant a_ = {.name = "a"};
  const Tenant b_ = {.name = "b"};
  SlotQueue queue_{RoutingPolicy::kPrefix};
  std::deque<Running> running_;
  uint64_t texts_ = 1000;
};

TEST_F(SlotQueueTest, AFloodLeavesAnotherTenantItsWeightedShareOfTokens) {
  AddWorkers(queue_.router(), 2, 4);
  // The flood's replies are far longer than the estimate, and the other's far shorter.
  const Tenant heavy = {.name = "heavy", .weight = 3};
  const std::map<std::string, int64_t> tokens_each = {{"a", 2000}, {"heavy", 100}};
  for (int i = 0; i < 500; ++i) Submit(a_, "a", Fresh());
  for (int i = 0; i < 12; ++i) Submit(heavy, "heavy", Fresh());

  // In each round every request gets 100 tokens, so a long reply holds its slot for longer.
  std::map<std::string, double> served;
  for (int round = 0; round < 1000; ++round) {
    for (size_t left = running_.size(); left > 0; --left) {
      const std::string label = running_.front().label;
      served[label] += 100;
      running_.front().tokens += 100;
      if (running_.front().tokens < tokens_each.at(label)) {
        std::ranges::rotate(running_, running_.begin() + 1);
        continue;
      }
      FinishOne(tokens_each.at(label));
      Submit(label == "a" ? a_ : heavy, label, Fresh());
    }
  }
  EXPECT_NEAR(served["heavy"] / served["a"], 3, 0.15);
}

TEST_F(SlotQueueTest, ATenantIsSentItsShareOfAFullWorkersSlotsAndNoMore) {
  AddWorkers(queue_.router(), 1, 8);
  for (int i = 0; i < 20; ++i) Submit(a_, "a", Fresh());
  for (int i = 0; i < 20; ++i) Submit({.name = "heavy", .weight = 3}, "heavy", Fresh());
  EXPECT_EQ(std::ranges::count(running_, "a", &Running::label), 8);
  EXPECT_EQ(std::ranges::count(running_, "heavy", &Running::label), 6);
  for (int i = 0; i < 6; ++i) FinishOne();
  EXPECT_EQ(running_.size(), 8) << "those ended were beyond the slots, so nobody takes their place";
}

TEST_F(SlotQueueTest, ALongColdPromptGetsTheNextSlotBehindAFloodOfCachedOnes) {
  AddWorkers(queue_.router(), 1, 1);
  for (int i = 0; i < 100; ++i) Submit(a_, "cached", PromptOf({{1, 50}}));
  for (int i = 0; i < 20; ++i) FinishOne();
  Submit(b_, "cold", Fresh(500));
  FinishOne();
  EXPECT_EQ(FinishOne(), "cold");
}

TEST_F(SlotQueueTest, AnIdleTenantSavesUpNothing) {
  AddWorkers(queue_.router(), 1, 1);
  for (int i = 0; i < 100; ++i) Submit(a_, "a", Fresh());
  for (int i = 0; i < 50; ++i) FinishOne();
  for (int i = 0; i < 50; ++i) Submit(b_, "b", Fresh());
  int of_a = 0;
  for (int i = 0; i < 20; ++i) of_a += FinishOne() == "a";
  EXPECT_NEAR(of_a, 10, 1);
}

TEST_F(SlotQueueTest, PriorityCountsWithinATenantAndNotAgainstOthers) {
  AddWorkers(queue_.router(), 1, 1);
  Submit(a_, "first", Fresh());
  Submit(a_, "low", Fresh(), -1);
  Submit(a_, "usual", Fresh());
  Submit(a_, "high", Fresh(), 1000);
  Submit(b_, "other", Fresh(), -1000);
  std::vector<std::string> order;
  while (!running_.empty()) order.push_back(FinishOne());
  EXPECT_THAT(order, ElementsAre("first", "other", "high", "usual", "low"));
}

TEST_F(SlotQueueTest, OnlyAWholeShareIsSentToAWorkerFullOfTenantsWithOneSlotEach) {
  AddWorkers(queue_.router(), 1, 2);
  for (const char* name : {"a", "b", "c"}) Submit({.name = name}, name, Fresh());
  EXPECT_EQ(queue_.queued(), 1);
  Submit({.name = "heavy", .weight = 100}, "heavy", Fresh());
  EXPECT_EQ(running_.back().label, "heavy");
  EXPECT_EQ(queue_.queued(), 1);
}

TEST_F(SlotQueueTest, ATurnWaitsAWhileForItsOwnWorkerAndLetsOthersPass) {
  AddWorkers(queue_.router(), 2, 1);
  StorePrompt(queue_.router(), 0, PromptOf({{1, 100}}));
  Submit(a_, "turn 1", PromptOf({{1, 100}}));
  Submit(a_, "turn 2", PromptOf({{1, 101}}));
  Submit(a_, "stranger", Fresh());
  EXPECT_EQ(FinishOne(), "turn 1");
  ASSERT_EQ(running_.size(), 2);
  EXPECT_EQ(running_[0].label, "stranger");
  EXPECT_EQ(running_[1].assignment->placement.worker, 0);
}

TEST_F(SlotQueueTest, ATurnSettlesForAnotherWorkerInTheEnd) {
  AddWorkers(queue_.router(), 2, 1);
  Submit(a_, "turn 1", PromptOf({{1, 100}}));
  Submit(a_, "turn 2", PromptOf({{1, 101}}));
  queue_.Dispatch(kStart + absl::Milliseconds(100));
  EXPECT_EQ(queue_.queued(), 1);
  queue_.Dispatch(kStart + absl::Seconds(2));
  ASSERT_EQ(running_.size(), 2);
  EXPECT_EQ(running_[1].assignment->placement.worker, 1);
}

TEST_F(SlotQueueTest, AWithdrawnRequestIsNotAnsweredAndTheRestFailWithTheLastWorker) {
  AddWorkers(queue_.router(), 1, 1);
  const SlotQueue::Ticket started = Submit(a_, "started", Fresh());
  const SlotQueue::Ticket withdrawn = Submit(a_, "withdrawn", Fresh());
  Submit(a_, "stranded", Fresh());
  EXPECT_FALSE(queue_.Withdraw(started));
  EXPECT_TRUE(queue_.Withdraw(withdrawn));

  queue_.router().RemoveWorker(0);
  FinishOne();
  ASSERT_EQ(running_.size(), 1);
  EXPECT_EQ(running_[0].label, "stranded");
  EXPECT_FALSE(running_[0].assignment.has_value());
}

}  // namespace
}  // namespace reprise
