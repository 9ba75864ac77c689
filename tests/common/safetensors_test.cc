#include "checkpoint/safetensors.h"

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
  const std::vector<TensorLayout> layout = {
      {"none", "U64", {0}}, {"x", "F32", {2, 3}}, {"z", "F32", {1}}};
  SafetensorsWriter writer = SafetensorsWriter::Create(TestPath("whole"), layout).value();
  ASSERT_OK(writer.Append(1, AsBytes(std::span(values).first(2))));
  ASSERT_OK(writer.Append(2, AsBytes(std::span(values).last(1))));
  ASSERT_OK(writer.Append(1, AsBytes(std::span(values).subspan(2))));
  const FileDigest claimed = writer.Finish().value();
  const MappedFile whole = MappedFile::Open(TestPath("whole")).value();
  FileDigest digest;
  digest.Extend(whole.bytes());
  EXPECT_EQ(claimed.bytes, digest.bytes);
  EXPECT_EQ(claimed.crc32c, digest.crc32c);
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
  EXPECT_FAILURE(writer.Append("a little"), "cannot write /dev/full: No space left");
}

}  // namespace
}  // namespace shardline
