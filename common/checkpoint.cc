#include "common/checkpoint.h"

#include <algorithm>
#include <array>
#include <memory>
#include <system_error>
#include <utility>

#include "absl/strings/escaping.h"
#include "common/foreign_weights.h"
#include "common/routing.h"
#include "common/table_spec.h"
#include "google/protobuf/util/json_util.h"
#include "openssl/evp.h"

namespace shardline {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kManifest = "manifest.json";
constexpr std::string_view kLatest = "latest";

absl::StatusOr<proto::Manifest> ParseManifest(std::string_view text) {
  proto::Manifest manifest;
  // A newer format may have fields that this one lacks, and should be named for what it is.
  const absl::Status parsed =
      google::protobuf::util::JsonStringToMessage(text, &manifest, {.ignore_unknown_fields = true});
  if (!parsed.ok()) return BadInput("it is cut short or malformed: ", parsed.message());
  if (manifest.format_version() != kCheckpointVersion) {
    return BadInput("it has format version ", manifest.format_version(),
                    ", and this build reads version ", kCheckpointVersion);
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

class Sha256 {
 public:
  Sha256() { EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr); }

  void Add(std::string_view bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }

  std::string Hex() {
    std::array<unsigned char, 32> digest{};
    EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr);
    return absl::BytesToHexString(AsBytes(std::span<unsigned char>(digest)));
  }

 private:
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free};
};

}  // namespace

bool Checkpoint::ExistsAt(const fs::path& path) {
  return IsFile(path / kManifest) || IsFile(path / kLatest / kManifest);
}

absl::StatusOr<Checkpoint> Checkpoint::Open(const fs::path& path) {
  if (!ExistsAt(path)) {
    RETURN_IF_ERROR(RefuseForeignWeights(path));
    return BadInput("no checkpoint at ", path.string(), ": ",
                    IsFolder(path) ? "it has no manifest.json" : "there is no such folder");
  }
  Checkpoint checkpoint;
  std::error_code error;
  checkpoint.folder_ = fs::canonical(IsFile(path / kManifest) ? path : path / kLatest, error);
  if (error) return BadInput("cannot read ", path.string(), ": ", error.message());

  const fs::path manifest_path = checkpoint.folder_ / kManifest;
  ASSIGN_OR_RETURN(MappedFile file, MappedFile::Open(manifest_path));
  absl::StatusOr<proto::Manifest> manifest = ParseManifest(file.bytes());
  if (!manifest.ok()) return WithContext(manifest.status(), manifest_path.string());
  checkpoint.manifest_ = *std::move(manifest);
  return checkpoint;
}

absl::StatusOr<std::vector<SavedRows>> Checkpoint::ReadFile(int index) const {
  const bool dense_file = index == manifest_.files_size();
  const proto::SavedFile& expected = dense_file ? manifest_.dense_file() : manifest_.files(index);
  const fs::path path = folder_ / fs::path(expected.name()).filename();
  ASSIGN_OR_RETURN(MappedFile mapped, MappedFile::Open(path));
  FileDigest digest;
  digest.Extend(mapped.bytes());
  if (digest.bytes != expected.bytes()) {
    return BadInput(path.string(), " has ", digest.bytes, " bytes, but was saved with ",
                    expected.bytes());
  }
  if (digest.crc32c != expected.crc32c()) {
    return BadInput(path.string(), " is damaged: its checksum differs from the manifest's");
  }

  ASSIGN_OR_RETURN(const Safetensors file, Safetensors::Parse(std::move(mapped), path));
  std::vector<SavedRows> tables;
  for (const proto::SavedTable& table : manifest_.tables()) {
    const proto::TableSpec& spec = table.spec();
    SavedRows& rows = tables.emplace_back(SavedRows{.file = file});
    if (manifest_.has_dense_file() && dense_file == spec.tensor_shape().empty()) continue;
    ASSIGN_OR_RETURN(rows.ids, file.Get<uint64_t>(IdsTensor(spec.name())));
    ASSIGN_OR_RETURN(rows.weights, file.Get<float>(WeightsTensor(spec.name())));
    ASSIGN_OR_RETURN(rows.state, file.Get<float>(StateTensor(spec.name())));
    if (rows.weights.size() != rows.ids.size() * spec.dim() ||
        rows.state.size() != rows.weights.size() * StateSlots(spec.optimizer())) {
      return BadInput(path.string(), ": table ", spec.name(), " does not match the manifest");
    }
  }
  return tables;
}

absl::StatusOr<std::string> Checkpoint::WeightsSha256() const {
  std::vector<std::vector<SavedRows>> files;
  for (int i = 0; i < this->files(); ++i) {
    ASSIGN_OR_RETURN(files.emplace_back(), ReadFile(i));
  }
  // Files follow each other in hash order, as do the rows within each, so no sorting is needed.
  Sha256 digest;
  for (int t = 0; t < manifest_.tables_size(); ++t) {
    const proto::TableSpec& spec = manifest_.tables(t).spec();
    digest.Add(absl::StrCat(spec.name(), "\n"));
    for (const std::vector<SavedRows>& file : files) {
      for (size_t row = 0; row < file[t].ids.size(); ++row) {
        digest.Add(AsBytes(file[t].ids.subspan(row, 1)));
        digest.Add(AsBytes(file[t].weights.subspan(row * spec.dim(), spec.dim())));
      }
    }
  }
  return digest.Hex();
}

absl::Status LinkCheckpoint(const fs::path& checkpoint, std::string_view name) {
  const fs::path parent = checkpoint.parent_path();
  const fs::path draft = parent / absl::StrCat(".link-", checkpoint.filename().string());
  std::error_code error;
  fs::remove(draft, error);
  fs::create_directory_symlink(checkpoint.filename(), draft, error);
  if (!error) fs::rename(draft, parent / name, error);
  if (error) return Failure("cannot link ", (parent / name).string(), ": ", error.message());
  return SyncFolder(parent);
}

absl::StatusOr<fs::path> PublishCheckpoint(const fs::path& draft, const proto::Manifest& manifest) {
  std::string text;
  RETURN_IF_ERROR(
      google::protobuf::util::MessageToJsonString(manifest, &text,
                                                  {.add_whitespace = true,
                                                   .always_print_fields_with_no_presence = true,
                                                   .preserve_proto_field_names = true,
                                                   .unquote_int64_if_possible = true}));
  ASSIGN_OR_RETURN(FileWriter writer, FileWriter::Create(draft / kManifest));
  RETURN_IF_ERROR(writer.Append(text));
  RETURN_IF_ERROR(writer.Finish().status());
  RETURN_IF_ERROR(SyncFolder(draft));

  // A rename never replaces a folder that has files, so an earlier run's checkpoint is safe.
  const fs::path parent = draft.parent_path();
  const std::string stem = absl::StrCat("step-", manifest.trainer_steps(0));
  fs::path target = parent / stem;
  std::error_code error;
  for (int copy = 2;; ++copy) {
    fs::rename(draft, target, error);
    if (error != std::errc::directory_not_empty && error != std::errc::file_exists) break;
    target = parent / absl::StrCat(stem, ".", copy);
  }
  if (error) return Failure("cannot publish ", target.string(), ": ", error.message());
  RETURN_IF_ERROR(LinkCheckpoint(target, kLatest));
  return target;
}

}  // namespace shardline
