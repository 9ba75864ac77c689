#include "rpc/channel.h"

#include <cstdlib>

#include "openssl/crypto.h"
#include "tests/matchers.h"

namespace shardline {
namespace {

// Handlers run newest first, so this one follows any that OpenSSL adds when it is first used.
[[noreturn]] void UseOpenSslAgainDuringExit() {
  static constexpr auto kUse = [] {
    return OPENSSL_init_crypto(OPENSSL_INIT_ADD_ALL_DIGESTS, nullptr);
  };
  if (std::atexit([] { std::_Exit(kUse() == 1 ? 0 : 1); }) == 0) kUse();
  std::exit(2);
}

TEST(ChannelDeathTest, OpenSslStaysUsableForThreadsThatOutliveMain) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  // Only a program that uses the library is linked with it.
  ASSERT_TRUE(ToGrpc(absl::OkStatus()).ok());
  EXPECT_EXIT(UseOpenSslAgainDuringExit(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace shardline
