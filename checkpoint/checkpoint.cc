#include "checkpoint/checkpoint.h"

#include <algorithm>
#include <functional>
#include <system_error>
#include <tuple>
#include <utility>

#include "checkpoint/foreign_weights.h"
#include "checkpoint/sha256.h"
#include "common/file.h"
#include "common/status.h"
#include "google/protobuf/util/json_util.h"
#include "rpc/routing.h"
#include "rpc/table_spec.h"

namespace shardline {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSeal = "manifest.sha256";

// As `sha256sum` writes it.
std::string SealOf(std::string_view manifest) {
  return absl::StrCat(Sha256().Add(manifest).Hex(), "  ", kManifestFile, "\n");
}

absl::StatusOr<proto::Manifest> ParseManifest(std::string_view text) {
  proto::Manifest manifest;
  // A newer format may have fields that this one lacks, and should be named for what it is.
  const absl::Status parsed =
      google::protobuf::util::JsonStringToMessage(text, &manifest, {.ignore_unknown_fields = true});
  if (!parsed.ok()) return BadInput("it is cut short or malformed: ", parsed.message());
  if (manifest.format_version() < 1 || manifest.format_version() > kCheckpointVersion) {
    return BadInput("it has format version ", manifest.format_version(),
                    ", and this build reads versions 1 to ", kCheckpointVersion);
  }
  if (manifest.files().empty() || manifest.files_size() > kBuckets ||
      manifest.trainer_steps().empty() || std::ranges::min(manifest.trainer_steps()) < 0) {
    return BadInput("its list of files or of trainer steps is missing or impossible");
  }
  for (const proto::SavedTable& table : manifest.tables()) {
    RETURN_IF_ERROR(ValidateSpec(table.spec()));
    if (table.updates() < 0) return BadInput("table ", table.spec().name(), " has updates < 0");
  }
  return manifest;
}

absl::StatusOr<Checkpoint::Layer> ReadLayer(const fs::path& folder) {
  const fs::path path = folder / kManifestFile;
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  ASSIGN_OR_RETURN(proto::Manifest manifest,
                   WithContext(ParseManifest(file.bytes()), path.string()));
  if (manifest.format_version() > 1 || IsFile(folder / kSeal)) {
    ASSIGN_OR_RETURN(const MappedFile seal, MappedFile::Open(folder / kSeal));
    if (seal.bytes() != SealOf(file.bytes())) {
      return BadInput(path.string(), " is damaged: its checksum differs from that in ", kSeal);
    }
  }
  return Checkpoint::Layer{folder, std::move(manifest)};
}

absl::StatusOr<Checkpoint::Layer> ReadParent(const std::vector<Checkpoint::Layer>& layers) {
  const auto& [folder, manifest] = layers.back();
  const fs::path path = folder.parent_path() / fs::path(manifest.parent()).filename();
  const std::string context = absl::StrCat(folder.string(), " builds on ", manifest.parent());
  ASSIGN_OR_RETURN(Checkpoint::Layer parent, WithContext(ReadLayer(path), context));
  if (parent.manifest.id() != manifest.parent_id() ||
      parent.manifest.files_size() != manifest.files_size() ||
      std::ranges::count(layers, path, &Checkpoint::Layer::folder) > 0) {
    return BadInput(context, ", but the checkpoint of that name is another one");
  }
  return parent;
}

absl::Status WriteSynced(const fs::path& path, std::string_view text) {
  ASSIGN_OR_RETURN(FileWriter writer, FileWriter::Create(path));
  RETURN_IF_ERROR(writer.Append(text));
  return writer.Finish().status();
}

}  // namespace

fs::path Checkpoint::Locate(const fs::path& path) {
  const fs::path named = FollowPointer(path);
  return IsFile(named / kManifestFile) ? named : FollowPointer(path / kLatest);
}

bool Checkpoint::ExistsAt(const fs::path& path) { return IsFile(Locate(path) / kManifestFile); }

absl::StatusOr<Checkpoint> Checkpoint::Open(const fs::path& path) {
  if (!ExistsAt(path)) {
    RETURN_IF_ERROR(RefuseForeignWeights(path));
    return BadInput("no checkpoint at ", path.string(), ": ",
                    IsFolder(path) ? "it has no manifest.json" : "there is no such folder");
  }
  Checkpoint checkpoint;
  std::vector<Layer>& layers = checkpoint.layers_;
  ASSIGN_OR_RETURN(layers.emplace_back(), ReadLayer(RealPath(Locate(path))));
  while (!layers.back().manifest.parent().empty()) {
    ASSIGN_OR_RETURN(layers.emplace_back(), ReadParent(layers));
  }
  return checkpoint;
}

std::string Checkpoint::setting(const std::string& name) const {
  return manifest().settings().contains(name) ? manifest().settings().at(name) : "";
}

absl::StatusOr<fs::path> PublishCheckpoint(const fs::path& draft, const proto::Manifest& manifest) {
  std::string text;
  RETURN_IF_ERROR(
      google::protobuf::util::MessageToJsonString(manifest, &text,
                                                  {.add_whitespace = true,
                                                   .always_print_fields_with_no_presence = true,
                                                   .preserve_proto_field_names = true,
                                                   .unquote_int64_if_possible = true}));
  RETURN_IF_ERROR(WriteSynced(draft / kManifestFile, text));
  RETURN_IF_ERROR(WriteSynced(draft / kSeal, SealOf(text)));
  RETURN_IF_ERROR(SyncFolder(draft));

  ASSIGN_OR_RETURN(fs::path named, NameCheckpoint(draft, manifest.trainer_steps(0)));
  RETURN_IF_ERROR(SyncFolder(named.parent_path()));
  return named;
}

}  // namespace shardline
