// libFuzzer's way in. tools/fuzz names the parser and a scratch folder.

#include <cstdint>
#include <cstdlib>

#include "absl/log/absl_check.h"
#include "common/status.h"
#include "tests/fuzz/parsers.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  static const auto variable = [](const char* name) {
    return std::string(absl::NullSafeStringView(std::getenv(name)));
  };
  static const shardline::Parser parse = shardline::Parsers().at(variable("FUZZ_PARSER"));
  static const std::filesystem::path folder = variable("FUZZ_FOLDER");
  const absl::Status status = parse({reinterpret_cast<const char*>(bytes), size}, folder);
  ABSL_CHECK(shardline::ExitCode(status) != 1) << status;
  return 0;
}
