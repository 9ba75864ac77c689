#include "common/thread_pool.h"

#include <algorithm>
#include <stdexcept>

#include "gtest/gtest.h"

namespace shardline {
namespace {

TEST(ThreadPool, ParallelForVisitsEachIndexOnceEvenWhenNested) {
  for (int threads : {0, 1, 5}) {
    ThreadPool pool(threads);
    for (int64_t count : {0, 1, 7, 100}) {
      std::vector<int> visits(count * count);
      pool.ParallelFor(count, 1, [&](int64_t row, int64_t) {
        pool.ParallelFor(count, 3, [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) ++visits[row * count + i];
        });
      });
      EXPECT_EQ(std::ranges::count(visits, 1), count * count);
    }
  }
}

TEST(ThreadPool, OneThreadRunsAllTasksInOrderBeforeItEnds) {
  std::vector<int> order;
  {
    ThreadPool pool(1);
    for (int i = 0; i < 1000; ++i) pool.Submit([&, i] { order.push_back(i); });
  }
  EXPECT_EQ(order.size(), 1000u);
  EXPECT_TRUE(std::ranges::is_sorted(order));
}

TEST(ThreadPool, AnExceptionReachesTheFuture) {
  ThreadPool pool(1);
  EXPECT_THROW(pool.Submit([] { throw std::range_error("x"); }).get(), std::range_error);
}

}  // namespace
}  // namespace shardline
