// The parts of a checked "host:port" or "[address]:port".
#pragma once

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace shardline {

// Without brackets.
inline std::string HostOf(std::string_view endpoint) {
  const std::string_view host = endpoint.substr(0, endpoint.rfind(':'));
  return std::string(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
}

inline int PortOf(std::string_view endpoint) {
  return std::stoi(std::string(endpoint.substr(endpoint.rfind(':') + 1)));
}

// Whether it is this machine's loopback interface, going by its text.
inline bool IsLoopback(std::string_view endpoint) {
  return endpoint.starts_with("127.") || endpoint.starts_with("localhost:") ||
         endpoint.starts_with("[::1]:");
}

inline std::string EndpointOf(std::string_view host, int port) {
  const bool ipv6 = host.find(':') != host.npos;
  return ipv6 ? absl::StrCat("[", host, "]:", port) : absl::StrCat(host, ":", port);
}

}  // namespace shardline
