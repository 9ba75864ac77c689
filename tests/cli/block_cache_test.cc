#include "cli/memory/block_cache.h"

#include <algorithm>
#include <set>
#include <span>
#include <vector>

#include "common/random.h"
#include "gtest/gtest.h"

namespace shardline::cli {
namespace {

constexpr size_t kMegabyte = 1 << 20;

TEST(BlockCache, LendsTheSameBlocksForTheSameStep) {
  BlockCache cache;
  const auto step = [&] {
    std::set<void*> blocks;
    for (const size_t megabytes : {40, 8, 21, 40}) blocks.insert(cache.Lend(megabytes * kMegabyte));
    for (void* block : blocks) EXPECT_TRUE(cache.TakeBack(block));
    return blocks;
  };
  const std::set<void*> first = step();
  EXPECT_EQ(first.size(), 4);
  EXPECT_EQ(step(), first);
  EXPECT_EQ(cache.held_bytes(), 110 * kMegabyte);
}

TEST(BlockCache, HoldsLittleMoreThanWasEverInUseAndLendsNoByteTwice) {
  BlockCache cache;
  Random random(1);
  std::vector<std::span<char>> lent;
  size_t in_use = 0;
  size_t most = 0;
  for (int round = 0; round < 3000; ++round) {
    if (random.Below(12) >= lent.size()) {
      const size_t bytes = (1 + random.Below(400)) * 2 * kMegabyte;
      const std::span block(static_cast<char*>(cache.Lend(bytes)), bytes);
      for (const std::span<char> other : lent)
        ASSERT_TRUE(block.data() >= &other.back() + 1 || other.data() >= &block.back() + 1);
      if (round % 100 == 0) block.front() = block.back() = 1;
      lent.push_back(block);
      most = std::max(most, in_use += bytes);
    } else {
      const auto block = lent.begin() + random.Below(lent.size());
      ASSERT_TRUE(cache.TakeBack(block->data()));
      in_use -= block->size();
      lent.erase(block);
    }
    // A block, too, may be an eighth more than was asked for.
    ASSERT_LE(cache.held_bytes(), std::max(most * 9 * 9 / 64, most * 9 / 8 + 256 * kMegabyte));
  }
  for (const std::span<char> block : lent) cache.TakeBack(block.data());
}

TEST(BlockCache, RefusesWhatIsNotItsOwnAndWhatIsTooLarge) {
  BlockCache cache;
  char* const block = static_cast<char*>(cache.Lend(4 * kMegabyte));
  EXPECT_FALSE(cache.TakeBack(block + 2 * kMegabyte));
  EXPECT_FALSE(cache.TakeBack(nullptr));
  EXPECT_EQ(cache.Lend(size_t{1} << 60), nullptr);
  EXPECT_EQ(cache.Lend(~size_t{0}), nullptr);
  EXPECT_TRUE(cache.TakeBack(block));
  EXPECT_FALSE(cache.TakeBack(block));
}

}  // namespace
}  // namespace shardline::cli
