#include "common/buffer_pool.h"

#include "gtest/gtest.h"

namespace shardline {
namespace {

TEST(BufferPool, LendsAReturnedBufferAgainAndNeverOneThatIsOut) {
  BufferPool pool;
  auto first = pool.Lend(8000);
  const Buffer remembered = *first;
  const auto second = pool.Lend(8000);
  EXPECT_NE(second->data(), remembered.data());
  first.reset();
  EXPECT_EQ(pool.Lend(8500)->data(), remembered.data());
  EXPECT_GE(pool.Lend(20000)->size(), 20000u);
}

}  // namespace
}  // namespace shardline
