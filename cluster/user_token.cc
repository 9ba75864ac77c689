#include "cluster/user_token.h"

#include <fcntl.h>
#include <openssl/rand.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "common/file.h"

namespace shardline {
namespace {

namespace fs = std::filesystem;

// Written aside and linked, so that nobody reads half a token and none replaces another.
absl::Status Create(const fs::path& path) {
  RETURN_IF_ERROR(CreateFolder(path.parent_path()));
  ASSIGN_OR_RETURN(std::string token, DrawToken());
  token += '\n';
  std::string aside = path.string() + ".XXXXXX";
  const Descriptor file(mkostemp(aside.data(), O_CLOEXEC));
  const absl::Cleanup remove_aside = [&] { unlink(aside.c_str()); };
  if (file.valid() && write(file.get(), token.data(), token.size()) == std::ssize(token) &&
      fsync(file.get()) == 0 && (link(aside.c_str(), path.c_str()) == 0 || errno == EEXIST)) {
    return absl::OkStatus();
  }
  return BadInput("cannot create ", path.string(), ": ", ErrnoText());
}

}  // namespace

absl::StatusOr<std::string> DrawToken() {
  std::array<unsigned char, 32> random{};
  if (RAND_bytes(random.data(), random.size()) != 1) return Failure("cannot draw a token");
  return absl::BytesToHexString(AsBytes(std::span<unsigned char>(random)));
}

fs::path UserTokenFile(const Environment& environment) {
  const Variables variables(environment);
  fs::path settings = variables.Peek({"XDG_CONFIG_HOME"}).value;
  if (!settings.is_absolute()) {
    fs::path home = variables.Peek({"HOME"}).value;
    if (const passwd* user = home.empty() ? getpwuid(geteuid()) : nullptr) home = user->pw_dir;
    if (home.empty()) return {};
    settings = home / ".config";
  }
  return settings / "shardline/token";
}

absl::Status PrepareUserTokenFile(const fs::path& path) {
  if (path.empty()) return BadInput("neither XDG_CONFIG_HOME nor HOME is set");
  if (!IsFile(path)) RETURN_IF_ERROR(Create(path));
  struct stat info{};
  if (stat(path.c_str(), &info) != 0) return BadInput(path.string(), ": ", ErrnoText());
  if (info.st_uid != geteuid() && geteuid() != 0) {
    return BadInput(path.string(), " belongs to another user");
  }
  if ((info.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    return BadInput("other users have access to ", path.string(), "; run chmod 600 on it");
  }
  return absl::OkStatus();
}

}  // namespace shardline
