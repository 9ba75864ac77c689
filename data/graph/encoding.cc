#include "data/graph/encoding.h"

#include "absl/container/flat_hash_map.h"
#include "common/json.h"
#include "common/status.h"

namespace shardline {

absl::StatusOr<GraphEncoding> GraphEncoding::FromJson(std::string_view text) {
  ASSIGN_OR_RETURN(const nlohmann::json json, WithContext(ParseJson(text), "a graph's encoding"));
  try {
    GraphEncoding encoding{json.at("classes"), json.at("multi_label"), json.at("mean"),
                           json.at("scale"),
                           json.value("feature_names", std::vector<std::string>())};
    if (encoding.mean.size() == encoding.scale.size()) return encoding;
    return BadInput("a graph's encoding needs a scale for each mean");
  } catch (const nlohmann::json::exception& error) {
    return BadInput("a graph's encoding is malformed: ", error.what());
  }
}

std::string GraphEncoding::ToJson() const {
  nlohmann::json json = {
      {"classes", classes}, {"multi_label", multi_label}, {"mean", mean}, {"scale", scale}};
  if (!feature_names.empty()) json["feature_names"] = feature_names;
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

absl::StatusOr<std::vector<int32_t>> GraphEncoding::Numbers(
    std::span<const std::string> names) const {
  absl::flat_hash_map<std::string_view, int32_t> known;
  for (int32_t number = 0; number < std::ssize(classes); ++number) known[classes[number]] = number;
  std::vector<int32_t> numbers;
  for (const std::string& name : names) {
    if (!known.contains(name))
      return BadInput("the class '", name, "' is not among the ", classes.size(),
                      " that the checkpoint was trained on");
    numbers.push_back(known[name]);
  }
  return numbers;
}

}  // namespace shardline
