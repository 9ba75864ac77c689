#include "cluster/variables.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace shardline {
namespace {

// A host name, an IPv4 address or an IPv6 address, which gets its brackets if it has none.
absl::StatusOr<std::string> Host(const Variable& variable, std::string_view text) {
  std::string_view bare = text;
  if (bare.starts_with('[') && bare.ends_with(']')) bare = bare.substr(1, bare.size() - 2);
  const bool ipv6 = std::ranges::count(bare, ':') > 1;
  const bool valid = !bare.empty() && std::ranges::all_of(bare, [ipv6](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(ipv6 ? ":.%" : ".-_", c);
  });
  if (!valid) return variable.Error("'", text, "' is not a host name or an address without a port");
  return ipv6 ? absl::StrCat("[", bare, "]") : absl::AsciiStrToLower(bare);
}

}  // namespace

Environment CurrentEnvironment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    environment.insert(
        std::pair<std::string, std::string>(absl::StrSplit(*entry, absl::MaxSplits('=', 1))));
  }
  return environment;
}

absl::StatusOr<int> Variable::Integer(std::string_view text, std::string_view what, int low,
                                      int high) const {
  int number = 0;
  if (absl::SimpleAtoi(text, &number) && number >= low && number <= high) return number;
  return Error("expected ", what, " from ", low, " to ", high,
               text == value ? "" : absl::StrCat(", not '", text, "'"));
}

std::vector<std::string_view> Variable::Items() const {
  std::vector<std::string_view> items = absl::StrSplit(value, ',');
  for (std::string_view& item : items) item = absl::StripAsciiWhitespace(item);
  return items;
}

absl::StatusOr<std::string> Variable::Endpoint(std::string_view text) const {
  const size_t colon = text.rfind(':');
  const std::string_view host = text.substr(0, colon);
  if (colon == text.npos || (absl::StrContains(host, ':') && !host.ends_with(']'))) {
    return Error("expected host:port or [address]:port, not '", text, "'");
  }
  return JoinEndpoint(*this, host, *this, text.substr(colon + 1));
}

absl::StatusOr<std::vector<std::string>> Variable::Endpoints() const {
  std::vector<std::string> endpoints;
  for (std::string_view item : Items()) {
    ASSIGN_OR_RETURN(endpoints.emplace_back(), Endpoint(item));
  }
  return endpoints;
}

absl::StatusOr<std::string> JoinEndpoint(const Variable& hosts, std::string_view host,
                                         const Variable& ports, std::string_view port) {
  ASSIGN_OR_RETURN(const std::string name, Host(hosts, host));
  ASSIGN_OR_RETURN(const int number, ports.Integer(port, "a port", 1, 65535));
  return absl::StrCat(name, ":", number);
}

Variable Variables::Peek(VariableName names) const {
  for (std::string_view name : {names.usual, names.other}) {
    const auto found = environment_.find(name);
    if (found == environment_.end()) continue;
    const std::string_view value = absl::StripAsciiWhitespace(found->second);
    if (!value.empty()) return {name, value};
  }
  return {names.usual};
}

Variable Variables::Get(VariableName names) {
  const Variable variable = Peek(names);
  if (variable.set() && std::ranges::count(used_, variable.name) == 0) {
    used_.emplace_back(variable.name);
  }
  return variable;
}

}  // namespace shardline
