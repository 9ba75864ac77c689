#include "checkpoint/plain_tensors.h"

#include <algorithm>

namespace shardline {

absl::Status WritePlainTensors(std::vector<PlainTensor> tensors, const std::filesystem::path& draft,
                               proto::Manifest& manifest) {
  if (tensors.empty()) return absl::OkStatus();
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const PlainTensor& each) { return ElementBytes(each.layout.dtype); });
  std::vector<TensorLayout> layout(tensors.size());
  std::ranges::transform(tensors, layout.begin(), &PlainTensor::layout);
  proto::SavedFile& listed = *manifest.mutable_plain_file();
  listed.set_name("plain.safetensors");
  ASSIGN_OR_RETURN(SafetensorsWriter file,
                   SafetensorsWriter::Create(draft / listed.name(), layout));
  for (size_t i = 0; i < tensors.size(); ++i) RETURN_IF_ERROR(file.Append(i, tensors[i].bytes));
  ASSIGN_OR_RETURN(const FileDigest digest, file.Finish());
  listed.set_bytes(digest.bytes);
  listed.set_crc32c(digest.crc32c);
  return absl::OkStatus();
}

absl::StatusOr<Safetensors> ReadPlainTensors(const Checkpoint& checkpoint) {
  if (!checkpoint.manifest().has_plain_file()) return Safetensors();
  const proto::SavedFile& listed = checkpoint.manifest().plain_file();
  return ReadVerified(checkpoint.folder() / std::filesystem::path(listed.name()).filename(),
                      listed);
}

Safetensors MatchPlainTensors(const Safetensors& saved, const std::vector<PlainTensor>& own,
                              bool weights_only, LoadReport& report) {
  std::map<std::string, Safetensors::Entry> unmatched = saved.entries();
  std::map<std::string, Safetensors::Entry> chosen;
  for (const auto& [layout, bytes] : own) {
    Safetensors::Entry& entry = chosen[layout.name] = {layout.dtype, layout.shape, bytes};
    if (layout.name == kOwnOptimizerState) continue;
    const auto match = unmatched.find(layout.name);
    const bool fits = match != unmatched.end() && match->second.dtype == layout.dtype &&
                      (match->second.shape == layout.shape || bytes.empty());
    (fits ? report.loaded : report.missing).push_back(layout.name);
    if (fits) entry = unmatched.extract(match).mapped();
  }
  const auto state = unmatched.extract(kOwnOptimizerState);
  for (const auto& [name, entry] : unmatched) report.unexpected.push_back(name);
  if (!weights_only) {
    // That state goes by the positions of the parameters, and so fits only the same model.
    const bool wanted = chosen.contains(kOwnOptimizerState);
    const bool fits =
        wanted && !state.empty() && report.missing.empty() && report.unexpected.empty();
    if (fits) chosen[kOwnOptimizerState] = state.mapped();
    if (wanted) (fits ? report.loaded : report.missing).emplace_back(kOwnOptimizerState);
    if (!fits && !state.empty()) report.unexpected.emplace_back(kOwnOptimizerState);
  }
  return Safetensors::Of(std::move(chosen));
}

}  // namespace shardline
