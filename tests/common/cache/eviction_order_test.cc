#include "common/cache/eviction_order.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

namespace reprise {
namespace {

using ::testing::ElementsAre;

void UseChain(EvictionOrder& order, const std::vector<int32_t>& chain, int earlier_turns = 0) {
  order.NoteUse(chain, {.earlier_turns = earlier_turns});
  for (const int32_t page : chain) order.Offer(page);
}

std::vector<int32_t> AllVictims(EvictionOrder& order) {
  std::vector<int32_t> victims;
  while (const std::optional<int32_t> page = order.TakeVictim()) victims.push_back(*page);
  return victims;
}

TEST(EvictionOrder, TakesTheLeastRecentlyUsedAndItsLastChunkFirst) {
  EvictionOrder order(8);
  UseChain(order, {0, 1, 2});
  UseChain(order, {3, 4});
  UseChain(order, {0, 5});
  UseChain(order, {6, 7});
  order.Withdraw(6);
  order.Forget(7);
  EXPECT_THAT(AllVictims(order), ElementsAre(2, 1, 4, 3, 5, 0));
}

TEST(EvictionOrder, KeepsAReturningConversationLongerButNotForEver) {
  constexpr int kPages = 16;
  EvictionOrder order(kPages);
  UseChain(order, {0}, 1);
  for (int32_t page = 1; page < kPages; ++page) UseChain(order, {page});
  int outlived = 0;
  for (int32_t victim = 0; (victim = order.TakeVictim().value()) != 0 && outlived < 1000;
       ++outlived) {
    UseChain(order, {victim});
  }
  EXPECT_GE(outlived, kPages / 4);
  EXPECT_LE(outlived, 2 * kPages);
}

TEST(EvictionOrder, NeverTakesAChunkBeforeOneThatFollowsIt) {
  constexpr int kPages = 64;
  std::mt19937 random(3);
  EvictionOrder order(kPages);
  std::map<std::vector<int>, int32_t> pages;  // By the path of branches that leads to the chunk.
  int evictions = 0;
  for (int request = 0; request < 3000; ++request) {
    std::vector<int> path;
    std::vector<int32_t> chain;
    for (auto length = 1 + random() % 8; length > 0; --length) {
      path.push_back(static_cast<int>(random() % 3));
      if (!pages.contains(path)) {
        auto page = static_cast<int32_t>(pages.size());
        if (page == kPages) {
          page = order.TakeVictim().value();
          const auto victim =
              std::ranges::find(pages, page, [](const auto& e) { return e.second; });
          std::vector<int> child = victim->first;
          child.push_back(0);
          for (; child.back() < 3; ++child.back()) ASSERT_FALSE(pages.contains(child));
          pages.erase(victim);
          ++evictions;
        }
        pages[path] = page;
      }
      order.Withdraw(pages[path]);
      chain.push_back(pages[path]);
    }
    UseChain(order, chain, static_cast<int>(random() % 10));
  }
  EXPECT_GT(evictions, 3000);
}

}  // namespace
}  // namespace reprise
