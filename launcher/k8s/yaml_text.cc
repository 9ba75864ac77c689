#include "launcher/k8s/yaml_text.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "common/status.h"
#include "nlohmann/json.hpp"
#include "yaml-cpp/emitter.h"

namespace shardline {
namespace {

using Json = nlohmann::ordered_json;

// YAML 1.1, which Kubernetes reads, gives these a meaning.
constexpr auto kReserved =
    std::to_array<std::string_view>({"y", "n", "yes", "no", "on", "off", "true", "false", "null"});

bool IsPlain(const std::string& text) {
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("_-./", c); };
  return !text.empty() && absl::ascii_isalpha(text[0]) && std::ranges::all_of(text, plain) &&
         std::ranges::count(kReserved, absl::AsciiStrToLower(text)) == 0;
}

absl::Status EmitString(const std::string& text, YAML::Emitter& out) {
  // The emitter would replace what is not UTF-8 without a word.
  try {
    Json(text).dump();
  } catch (const Json::type_error&) {
    return BadInput("a manifest can hold only UTF-8, which '", absl::CEscape(text), "' is not");
  }
  out << (IsPlain(text) ? YAML::Auto : YAML::DoubleQuoted) << text;
  return absl::OkStatus();
}

absl::Status Emit(const Json& value, YAML::Emitter& out) {
  if (value.is_string()) return EmitString(value, out);
  if (!value.is_structured()) {
    out << value.dump();
    return absl::OkStatus();
  }
  if (value.empty()) out << YAML::Flow;
  out << (value.is_object() ? YAML::BeginMap : YAML::BeginSeq);
  for (const auto& [key, item] : value.items()) {
    if (value.is_object()) RETURN_IF_ERROR(EmitString(key, out));
    RETURN_IF_ERROR(Emit(item, out));
  }
  out << (value.is_object() ? YAML::EndMap : YAML::EndSeq);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> YamlText(const Json& value) {
  YAML::Emitter out;
  out.SetOutputCharset(YAML::EscapeNonAscii);
  RETURN_IF_ERROR(Emit(value, out));
  return absl::StrCat("---\n", out.c_str(), "\n");
}

}  // namespace shardline
