#include "common/buffer_pool.h"

#include "gtest/gtest.h"

namespace shardline {
namespace {

TEST(BufferPool, LendsAReturnedBufferAgainAndNeverOneThatIsOut) {
  BufferPool pool;
  Buffer first = pool.Lend(8000);
  Buffer copy = first;
  const char* const address = first.data();
  first = {};
  const Buffer second = pool.Lend(8000);
  EXPECT_NE(second.data(), address);
  copy = {};
  EXPECT_EQ(pool.Lend(8500).data(), address);
  EXPECT_EQ(pool.Lend(20000).size(), 20000u);
}

}  // namespace
}  // namespace shardline
