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

}  // namespace shardline
