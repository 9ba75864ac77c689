#include "common/channel.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <chrono>
#include <cstdlib>

#include "grpcpp/generic/callback_generic_service.h"
#include "grpcpp/security/server_credentials.h"
#include "openssl/crypto.h"
#include "tests/matchers.h"

namespace shardline {
namespace {

// Of each connected TCP socket in this process.
std::vector<std::string> CongestionControls() {
  std::vector<std::string> names;
  for (int fd = 0; fd < 256; ++fd) {
    sockaddr_storage peer{};
    socklen_t peer_size = sizeof(peer);
    std::array<char, 32> name{};
    socklen_t name_size = name.size() - 1;
    if (getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &peer_size) == 0 &&
        getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name.data(), &name_size) == 0) {
      names.emplace_back(name.data());
    }
  }
  return names;
}

TEST(Channel, BothEndsOfALoopbackConnectionAreUnpaced) {
  grpc::ServerBuilder builder;
  ListenOn("127.0.0.1:0", {}, absl::Minutes(1), builder);
  // A second port gets the same socket options, and tells its number.
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  grpc::CallbackGenericService service;
  builder.RegisterCallbackGenericService(&service);
  const auto server = builder.BuildAndStart();
  const auto channel = MakeChannel(absl::StrCat("127.0.0.1:", port), {}, absl::Minutes(1));
  ASSERT_TRUE(
      channel->WaitForConnected(std::chrono::system_clock::now() + std::chrono::minutes(1)));
  EXPECT_THAT(CongestionControls(), testing::ElementsAre("reno", "reno"));
}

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
  EXPECT_EXIT(UseOpenSslAgainDuringExit(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace shardline
