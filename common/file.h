// Reading and durably writing files. Every error names the path.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/descriptor.h"

namespace shardline {

// The text for the current value of errno.
std::string ErrnoText();

template <typename T>
std::string_view AsBytes(std::span<T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

// Unlike their std::filesystem twins these never throw: what cannot be examined is absent.
bool IsFile(const std::filesystem::path& path);
bool IsFolder(const std::filesystem::path& path);

// Absolute, with no `..`, no trailing slash, and no link in the part that exists.
std::filesystem::path RealPath(const std::filesystem::path& path);

// Creates a folder and its parents, and checks that files can be made in it.
absl::Status CreateFolder(const std::filesystem::path& path);

// Makes a folder's entries durable.
absl::Status SyncFolder(const std::filesystem::path& path);

// Writes a file aside and renames it, so that `path` is never left with a part of `bytes`.
absl::Status ReplaceFile(const std::filesystem::path& path, std::string_view bytes);

// Locks a file, which is created if need be, until the result is closed. Fails with AlreadyExists
// if another process holds it. NFS and SMB extend such a lock to other hosts, as they do not one on
// a folder. Where the file system has no locks, this succeeds.
absl::StatusOr<Descriptor> LockFile(const std::filesystem::path& path);

// Tells one set of files from another wherever they lie, by the size and a sample of each and all
// of a few, so that its cost does not grow with a data set's bytes.
uint64_t FingerprintFiles(std::span<const std::filesystem::path> paths);

// A whole file, mapped read-only. Copies share the mapping.
class MappedFile {
 public:
  static absl::StatusOr<MappedFile> Open(const std::filesystem::path& path);

  std::string_view bytes() const { return {data_.get(), size_}; }
  // Takes `part` of the bytes out of this process's memory, until they are next read.
  void Release(std::string_view part) const;

 private:
  std::shared_ptr<const char> data_;
  size_t size_ = 0;
};

struct FileDigest {
  static FileDigest Of(std::string_view data);
  void Extend(std::string_view data);

  int64_t bytes = 0;
  uint32_t crc32c = 0;
};

// A new file that several threads may write, each at places of its own.
class OutputFile {
 public:
  static absl::StatusOr<OutputFile> Create(const std::filesystem::path& path);

  absl::Status WriteAt(int64_t offset, std::string_view data) const;
  // Waits until what was written is on storage.
  absl::Status Sync() const;

 private:
  absl::Status WriteError() const;

  std::string path_;
  Descriptor file_;
};

// Writes a new file from start to end.
class FileWriter {
 public:
  static absl::StatusOr<FileWriter> Create(const std::filesystem::path& path);

  // Each call is a system call.
  absl::Status Append(std::string_view data);
  // Syncs the file to storage.
  absl::StatusOr<FileDigest> Finish();

 private:
  OutputFile file_;
  FileDigest digest_;
};

}  // namespace shardline
