#include "common/cache/chunk_key.h"

#include <gtest/gtest.h>

#include <set>

namespace reprise {
namespace {

TEST(ChunkKeyTest, EveryPartOfTheRootSeparatesCaches) {
  const std::set<ChunkKey> roots = {RootKey("f", 64, "ab", ""), RootKey("g", 64, "ab", ""),
                                    RootKey("f", 16, "ab", ""), RootKey("f", 64, "a", "b"),
                                    RootKey("f", 64, "", "ab")};
  EXPECT_EQ(roots.size(), 5U);
}

TEST(ChunkKeyTest, AKeyCoversItsWholePrefixAndOnlyFullChunksHaveOne) {
  const ChunkKey root = RootKey("f", 2, "", "");
  const std::vector<TokenId> tokens = {1, 2, 1, 2, 3};
  const std::vector<ChunkKey> keys = ChunkKeys(root, tokens, 2);
  ASSERT_EQ(keys.size(), 2U);
  EXPECT_NE(keys[0], keys[1]);
  EXPECT_EQ(ChunkKeys(keys[0], std::span(tokens).subspan(2), 2), std::vector{keys[1]});
}

TEST(CacheGridTest, TheOffsetIsAlignedAndLeavesTheLastTokenToRun) {
  const CacheGrid grid;
  EXPECT_EQ(grid.ResumeOffset(63, 1000), 0);
  EXPECT_EQ(grid.ResumeOffset(191, 1000), 128);
  EXPECT_EQ(grid.ResumeOffset(128, 128), 64);
  EXPECT_EQ(grid.ResumeOffset(128, 129), 128);
  EXPECT_EQ((CacheGrid{.keep_min = 200}.ResumeOffset(192, 1000)), 0);
}

}  // namespace
}  // namespace reprise
