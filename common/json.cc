#include "common/json.h"

#include "common/input_limits.h"

namespace shardline {
namespace {

bool IsTooDeep(std::string_view text) {
  bool quoted = false;
  int64_t depth = 0;
  for (size_t i = 0; i < text.size() && depth <= kMaxJsonDepth; ++i) {
    const char c = text[i];
    if (c == '"') quoted = !quoted;
    if (quoted && c == '\\') ++i;
    if (!quoted) depth += (c == '[' || c == '{') - (c == ']' || c == '}');
  }
  return depth > kMaxJsonDepth;
}

}  // namespace

absl::StatusOr<nlohmann::json> ParseJson(std::string_view text) {
  if (IsTooDeep(text)) return BadInput("it is nested more than ", kMaxJsonDepth, " deep");
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    // Without the exception's name before it, or most of a long token after.
    const std::string_view message = error.what();
    return BadInput(message.substr(message.find(' ') + 1, 300));
  }
}

}  // namespace shardline
