// What libraries that take addresses and sockets from their caller need.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "common/descriptor.h"

namespace shardline {

// The numeric address of `host`: an IPv4 one, if it has any.
absl::StatusOr<std::string> AddressOf(const std::string& host);

// The address that this machine sends from to reach "host:port". Sends nothing.
absl::StatusOr<std::string> AddressToward(const std::string& endpoint);

// Where to listen in order to be called at `host`. Debian maps a machine's own name to a loopback
// address, which no other machine can reach, so such a name stands for every address.
std::string ListeningHostFor(const std::string& host);

// Whether "host:port" takes a connection within a second.
bool IsListening(const std::string& endpoint);

// A socket that has begun to connect to "host:port", and whether its host has refused that by now.
Descriptor BeginConnecting(const std::string& endpoint);
bool WasRefused(const Descriptor& socket);

struct Listener {
  // The caller's to close.
  int descriptor = -1;
  std::string endpoint;
};

absl::StatusOr<Listener> ListenOnAnyPort(const std::string& address);

}  // namespace shardline
