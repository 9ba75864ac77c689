#include "server/serving/vanishing_files.h"

#include <algorithm>
#include <filesystem>
#include <string>

#include "common/file.h"
#include "tests/matchers.h"

namespace shardline {
namespace {

TEST(ReadFilesThatMayVanish, FailsForAFileThatIsCutShortWhileItIsMapped) {
  constexpr int kBytes = 1 << 16;
  const std::filesystem::path path = TestPath("mapped");
  ASSERT_OK(ReplaceFile(path, std::string(kBytes, 'x')));
  const MappedFile file = MappedFile::Open(path).value();
  int64_t found = 0;
  const auto count = [&] {
    found = std::ranges::count(file.bytes(), 'x');
    return absl::OkStatus();
  };
  EXPECT_OK(ReadFilesThatMayVanish(count));
  EXPECT_EQ(found, kBytes);
  std::filesystem::resize_file(path, 10);
  EXPECT_THAT(ReadFilesThatMayVanish(count).message(), testing::HasSubstr("cut short"));
  EXPECT_EQ(found, 10);
}

}  // namespace
}  // namespace shardline
