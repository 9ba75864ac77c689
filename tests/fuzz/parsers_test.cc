#include "tests/fuzz/parsers.h"

#include <array>
#include <set>

#include "absl/strings/escaping.h"
#include "common/file.h"
#include "common/random.h"
#include "tests/matchers.h"

namespace shardline {
namespace {

constexpr int kRounds = 300;
constexpr auto kTokens =
    std::to_array<std::string_view>({"0", "-1", "1e39", "2147483648", "1152921504606846976", "nan",
                                     ",", " ", "\n", "\"", "[", "\xff"});

void Damage(std::string& bytes, Random& random) {
  const size_t at = random.Below(bytes.size() + 1);
  const std::string piece = bytes.substr(at, random.Below(12));
  switch (random.Below(5)) {
    case 0:
      bytes.replace(at, 1, 1, static_cast<char>(random.Below(256)));
      break;
    case 1:
      bytes.replace(at, random.Below(3), kTokens[random.Below(kTokens.size())]);
      break;
    case 2:
      bytes.erase(at, piece.size());
      break;
    case 3:
      bytes.insert(random.Below(bytes.size() + 1), piece);
      break;
    default:
      bytes.resize(at);
  }
}

class ParserTest : public testing::TestWithParam<std::pair<const std::string, Parser>> {};

TEST_P(ParserTest, TakesItsSeedsAndReadsOrRefusesThemHoweverTheyAreDamaged) {
  const auto& [name, parse] = GetParam();
  const std::filesystem::path folder = TestPath("");
  const std::set<std::filesystem::path> seeds(
      std::filesystem::directory_iterator(std::filesystem::path(kSeeds) / name), {});
  int refused = 0;
  Random random(1);
  for (const std::filesystem::path& seed : seeds) {
    const std::string whole(MappedFile::Open(seed)->bytes());
    ASSERT_OK(parse(whole, folder)) << seed;
    for (int round = 0; round < kRounds; ++round) {
      std::string bytes = whole;
      for (int i = 0; i <= round % 3; ++i) Damage(bytes, random);
      const absl::Status status = parse(bytes, folder);
      ASSERT_NE(ExitCode(status), 1) << status << "\n" << absl::CEscape(bytes);
      refused += !status.ok();
    }
  }
  EXPECT_GT(refused, 0);
}

INSTANTIATE_TEST_SUITE_P(, ParserTest, testing::ValuesIn(Parsers()),
                         [](const auto& each) { return each.param.first; });

}  // namespace
}  // namespace shardline
