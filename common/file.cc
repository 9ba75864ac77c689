#include "common/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "common/huge_pages.h"
#include "common/random.h"
#include "common/status.h"
#include "crc32c/crc32c.h"

namespace shardline {

namespace fs = std::filesystem;

namespace {

// In a container or on a scheduler's node, who the user is may be the surprise.
std::string Explain(std::error_code error) {
  const bool denied = error == std::errc::permission_denied;
  return absl::StrCat(error.message(), denied ? absl::StrCat(" for user ", geteuid()) : "");
}

}  // namespace

std::string ErrnoText() { return std::generic_category().message(errno); }

bool IsFile(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool IsFolder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

fs::path RealPath(const fs::path& path) {
  std::error_code error;
  const fs::path absolute = fs::absolute(path, error);
  fs::path real = fs::weakly_canonical(absolute, error);
  if (error) real = absolute.lexically_normal();
  return real.has_filename() ? real : real.parent_path();
}

absl::Status CreateFolder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) return BadInput("cannot create the folder ", path.string(), ": ", Explain(error));
  if (access(path.c_str(), W_OK | X_OK) != 0) {
    return BadInput("cannot write in the folder ", path.string(), ": ",
                    Explain({errno, std::generic_category()}));
  }
  return absl::OkStatus();
}

absl::Status SyncFolder(const fs::path& path) {
  const Descriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder.valid()) return Failure("cannot open ", path.string(), ": ", ErrnoText());
  // EINVAL is how a file system says that it has no folders to sync.
  if (fsync(folder.get()) != 0 && errno != EINVAL) {
    return Failure("cannot sync ", path.string(), ": ", ErrnoText());
  }
  return absl::OkStatus();
}

absl::Status ReplaceFile(const fs::path& path, std::string_view bytes) {
  const std::string aside = absl::StrCat(path.string(), ".", getpid(), ".part");
  absl::Cleanup remove_aside = [&] { std::remove(aside.c_str()); };
  ASSIGN_OR_RETURN(FileWriter file, FileWriter::Create(aside));
  RETURN_IF_ERROR(file.Append(bytes));
  RETURN_IF_ERROR(file.Finish().status());
  if (std::rename(aside.c_str(), path.c_str()) == 0) return absl::OkStatus();
  return Failure("cannot write ", path.string(), ": ", ErrnoText());
}

absl::StatusOr<Descriptor> LockFile(const fs::path& path) {
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!file.valid()) return BadInput("cannot write ", path.string(), ": ", ErrnoText());
  if (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return absl::AlreadyExistsError(absl::StrCat("another process holds ", path.string()));
  }
  // Its last holder may have deleted it since it was opened.
  if (struct stat info{}; fstat(file.get(), &info) == 0 && info.st_nlink == 0)
    return LockFile(path);
  return file;
}

uint64_t FingerprintFiles(std::span<const fs::path> paths) {
  constexpr size_t kFilesToRead = 64;
  constexpr size_t kSampleBytes = 4096;
  uint64_t key = paths.size();
  for (size_t i = 0; i < paths.size(); ++i) {
    const MappedFile file = MappedFile::Open(paths[i]).value_or(MappedFile());
    const std::string_view bytes = file.bytes();
    const bool whole = i % (paths.size() / kFilesToRead + 1) == 0;
    key = Key(key, bytes.size(),
              FileDigest::Of(whole ? bytes : bytes.substr(bytes.size() / 2, kSampleBytes)).crc32c);
  }
  return key;
}

absl::StatusOr<MappedFile> MappedFile::Open(const fs::path& path) {
  const auto error = [&](std::string_view cause) {
    return BadInput("cannot read ", path.string(), ": ", cause);
  };
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const Descriptor fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!fd.valid()) return error(ErrnoText());
  struct stat info{};
  if (fstat(fd.get(), &info) != 0) return error(ErrnoText());
  if (S_ISDIR(info.st_mode)) return error("it is a folder");
  if (!S_ISREG(info.st_mode)) return error("it is not a regular file");

  MappedFile file;
  const size_t size = file.size_ = info.st_size;
  if (size == 0) return file;
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd.get(), 0);
  if (data == MAP_FAILED) return error(ErrnoText());
  file.data_.reset(static_cast<const char*>(data), [=](const char*) { munmap(data, size); });
  return file;
}

void MappedFile::Release(std::string_view part) const {
  if (part.empty()) return;
  // The kernel maps up to a huge page around each byte that is read.
  const size_t offset = part.data() - data_.get();
  const size_t begin = offset < kHugePageBytes ? 0 : (offset / kHugePageBytes - 1) * kHugePageBytes;
  madvise(const_cast<char*>(data_.get()) + begin, offset + part.size() - begin, MADV_DONTNEED);
}

FileDigest FileDigest::Of(std::string_view data) {
  FileDigest digest;
  digest.Extend(data);
  return digest;
}

void FileDigest::Extend(std::string_view data) {
  bytes += std::ssize(data);
  crc32c = crc32c::Extend(crc32c, reinterpret_cast<const uint8_t*>(data.data()), data.size());
}

absl::StatusOr<OutputFile> OutputFile::Create(const fs::path& path) {
  OutputFile file;
  file.path_ = path.string();
  file.file_ = Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file.file_.valid()) return file.WriteError();
  return file;
}

absl::Status OutputFile::WriteAt(int64_t offset, std::string_view data) const {
  while (!data.empty()) {
    const ssize_t written = pwrite(file_.get(), data.data(), data.size(), offset);
    if (written < 0) return WriteError();
    data.remove_prefix(written);
    offset += written;
  }
  return absl::OkStatus();
}

absl::Status OutputFile::Sync() const {
  return fdatasync(file_.get()) == 0 ? absl::OkStatus() : WriteError();
}

absl::Status OutputFile::WriteError() const {
  return Failure("cannot write ", path_, ": ", ErrnoText());
}

absl::StatusOr<FileWriter> FileWriter::Create(const fs::path& path) {
  FileWriter writer;
  ASSIGN_OR_RETURN(writer.file_, OutputFile::Create(path));
  return writer;
}

absl::Status FileWriter::Append(std::string_view data) {
  RETURN_IF_ERROR(file_.WriteAt(digest_.bytes, data));
  digest_.Extend(data);
  return absl::OkStatus();
}

absl::StatusOr<FileDigest> FileWriter::Finish() {
  RETURN_IF_ERROR(file_.Sync());
  return digest_;
}

}  // namespace shardline
