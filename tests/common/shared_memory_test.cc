#include "rpc/shared_memory.h"

#include <optional>

#include "tests/matchers.h"

namespace shardline {
namespace {

TEST(SharedMemory, MappingsShareTheBytesAndOutliveTheirMaker) {
  std::optional memory = SharedMemory::Create(5000).value();
  const std::string address = memory->address();
  const Buffer one = SharedMemory::Map(address, 5000).value();
  const Buffer other = SharedMemory::Map(address, 5000).value();
  memory.reset();
  EXPECT_EQ(other.data()[4999], 0);
  one.data()[4999] = 7;
  EXPECT_EQ(other.data()[4999], 7);
  EXPECT_FALSE(SharedMemory::Map(address, 5000).ok());
}

TEST(SharedMemory, AnAddressDoesNotLeadToOtherMemoryWithTheSameProcessAndDescriptor) {
  const std::string earlier = SharedMemory::Create(64).value().address();
  const SharedMemory later = SharedMemory::Create(64).value();
  ASSERT_EQ(earlier.substr(0, earlier.find(' ')), later.address().substr(0, earlier.find(' ')));
  EXPECT_FALSE(SharedMemory::Map(earlier, 64).ok());
  EXPECT_FALSE(SharedMemory::Map("", 64).ok());
  EXPECT_FALSE(SharedMemory::Map(later.address(), 65).ok());
  EXPECT_TRUE(SharedMemory::Map(later.address(), 64).ok());
}

}  // namespace
}  // namespace shardline
