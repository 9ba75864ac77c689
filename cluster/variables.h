// Reading environment variables, with errors that name them.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/status.h"

namespace shardline {

using Environment = std::map<std::string, std::string, std::less<>>;

Environment CurrentEnvironment();

// A variable's name, and another that some launchers use for it.
struct VariableName {
  std::string_view usual;
  std::string_view other;
};

struct Variable {
  bool set() const { return !value.empty(); }

  // Takes `fallback` if it is not set.
  Variable Or(std::string_view fallback) const { return {name, set() ? value : fallback}; }

  template <typename... Pieces>
  absl::Status Error(const Pieces&... pieces) const {
    if (!set()) return BadInput(name, " is not set: ", pieces...);
    return BadInput(name, "=", value, ": ", pieces...);
  }

  // `text` is the value or a piece of it.
  absl::StatusOr<int> Integer(std::string_view text, std::string_view what, int low,
                              int high) const;
  // 0 or 1.
  absl::StatusOr<int> Switch() const { return Integer(value, "a switch", 0, 1); }
  // The pieces between commas.
  std::vector<std::string_view> Items() const;
  // Checks a "host:port" within the value, and returns it in a form that can be compared.
  absl::StatusOr<std::string> Endpoint(std::string_view text) const;
  // The same for each of Items().
  absl::StatusOr<std::vector<std::string>> Endpoints() const;

  std::string_view name;
  std::string_view value;
};

// The same for a host and a port that are pieces of two variables.
absl::StatusOr<std::string> JoinEndpoint(const Variable& hosts, std::string_view host,
                                         const Variable& ports, std::string_view port);

// Looks variables up. An empty variable counts as not set.
class Variables {
 public:
  explicit Variables(const Environment& environment) : environment_(environment) {}

  Variable Peek(VariableName names) const;
  // Also adds the variable to used(), if it is set.
  Variable Get(VariableName names);

  const std::vector<std::string>& used() const { return used_; }

 private:
  const Environment& environment_;
  std::vector<std::string> used_;
};

}  // namespace shardline
