// What libraries that take addresses and sockets from their caller need.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace shardline {

// The numeric address of `host`: an IPv4 one, if it has any.
absl::StatusOr<std::string> AddressOf(const std::string& host);

// The address that this machine sends from to reach "host:port". Sends nothing.
absl::StatusOr<std::string> AddressToward(const std::string& endpoint);

// `endpoint` with its host as a numeric address, if that is one of this machine's.
std::optional<std::string> AsLocalEndpoint(const std::string& endpoint);

struct Listener {
  // The caller's to close.
  int descriptor = -1;
  std::string endpoint;
};

absl::StatusOr<Listener> ListenOnAnyPort(const std::string& address);

}  // namespace shardline
