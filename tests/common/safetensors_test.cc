#include "common/safetensors.h"

#include "tests/matchers.h"

namespace shardline {
namespace {

absl::StatusOr<Safetensors> Open(std::string_view header, size_t data_bytes) {
  const uint64_t size = header.size();
  const auto path = WriteFile(
      "f", absl::StrCat(AsBytes(std::span(&size, 1)), header, std::string(data_bytes, 0)));
  return Safetensors::Parse(MappedFile::Open(path).value(), path);
}

TEST(Safetensors, ReadsWhatItWroteAndRefusesEveryTruncation) {
  const std::vector<float> values = {1, 2, 3, 4, 5, 6};
  FileWriter writer =
      StartSafetensors(TestPath("whole"), {{{"none", "U64", {0}}, {"x", "F32", {2, 3}}}}).value();
  ASSERT_OK(writer.Append(AsBytes(std::span(values))));
  ASSERT_OK(writer.Finish());
  const MappedFile whole = MappedFile::Open(TestPath("whole")).value();
  const Safetensors file = Safetensors::Parse(whole, "whole").value();
  EXPECT_THAT(file.Get<float>("x").value(), testing::ElementsAreArray(values));
  EXPECT_TRUE(file.Get<uint64_t>("none").value().empty());
  EXPECT_BAD_INPUT(file.Get<double>("x"), "x is F32, expected F64");
  EXPECT_BAD_INPUT(file.Get<float>("y"), "has no tensor y");

  for (size_t size = 0; size < whole.bytes().size(); ++size) {
    const MappedFile cut =
        MappedFile::Open(WriteFile("cut", whole.bytes().substr(0, size))).value();
    EXPECT_BAD_INPUT(Safetensors::Parse(cut, "cut"), "cut short");
  }
}

TEST(Safetensors, RefusesHeadersThatLie) {
  EXPECT_BAD_INPUT(Open(R"({"x":{"dtype":"F32","shape":[3],"data_offsets":[0,8]}})", 8),
                   "wrong size");
  EXPECT_BAD_INPUT(
      Open(R"({"x":{"dtype":"F32","shape":[4611686018427387904],"data_offsets":[0,0]}})", 0),
      "wrong size");
  EXPECT_BAD_INPUT(Open(R"({"x":{"dtype":"F32","shape":[1],"data_offsets":[-4,0]}})", 8),
                   "wrong size");
  EXPECT_BAD_INPUT(Open(R"({"x":[]})", 0), "malformed header");
}

TEST(FileWriter, ReportsAFullDisk) {
  FileWriter writer = FileWriter::Create("/dev/full").value();
  ASSERT_OK(writer.Append("a little"));
  EXPECT_FAILURE(writer.Finish(), "cannot write /dev/full: No space left");
}

}  // namespace
}  // namespace shardline
