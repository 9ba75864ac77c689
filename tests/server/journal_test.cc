#include "server/durability/journal.h"

#include <thread>

#include "tests/matchers.h"

namespace shardline {
namespace {

using Records = std::vector<std::string>;

absl::StatusOr<Records> Read(const std::filesystem::path& path) {
  Records records;
  RETURN_IF_ERROR(ReadRecords(path, [&](std::string_view record) {
    records.emplace_back(record);
    return absl::OkStatus();
  }));
  return records;
}

class RecordFile : public testing::Test {
 protected:
  RecordFile() {
    const auto writer = RecordWriter::Create(TestPath("whole")).value();
    for (const std::string& record : records) ends.push_back(writer->Append(record).value());
    bytes = MappedFile::Open(TestPath("whole")).value().bytes();
  }

  const Records records = {"first", std::string(20, '\0'), "the last"};
  std::vector<size_t> ends;
  std::string bytes;
};

TEST_F(RecordFile, CutShortAnywhereItHasTheRecordsThatWereFinished) {
  for (size_t size = 0; size <= bytes.size(); ++size) {
    const auto finished = std::ranges::upper_bound(ends, size) - ends.begin();
    EXPECT_EQ(Read(WriteFile("cut", bytes.substr(0, size))).value(),
              Records(records.begin(), records.begin() + finished));
  }
  EXPECT_EQ(Read(WriteFile("padded", bytes + std::string(100, '\0'))).value(), records);
}

TEST_F(RecordFile, AnyFlippedBitIsRefusedByName) {
  for (size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    std::string damaged = bytes;
    damaged[bit / 8] ^= 1 << bit % 8;
    EXPECT_BAD_INPUT(Read(WriteFile("flipped", damaged)), "flipped") << bit;
  }
  bytes[12] = 2;
  EXPECT_BAD_INPUT(Read(WriteFile("newer", bytes)), "has format version 2");
}

TEST(RecordWriter, ThreadsAppendWholeRecordsAndShareSyncs) {
  const auto writer = RecordWriter::Create(TestPath("shared")).value();
  {
    std::vector<std::jthread> threads;
    for (std::string_view name : {"a", "b", "c"}) {
      threads.emplace_back([&, name] {
        for (int i = 0; i < 20; ++i)
          EXPECT_OK(writer->Sync(writer->Append(name, {{name, "."}}).value()));
      });
    }
  }
  const Records records = Read(TestPath("shared")).value();
  for (const char* record : {"aa.", "bb.", "cc."})
    EXPECT_EQ(std::ranges::count(records, record), 20);
}

TEST(Journal, KeepsTheLastNoteOfEachKeyInAFileThatStaysSmall) {
  const std::filesystem::path folder = TestPath("").parent_path();
  Journal journal;
  ASSERT_OK(journal.Open(folder, /*log_pushes=*/false, {}));
  for (int i = 0; i < 300; ++i) {
    proto::Note note = NewNote(absl::StrCat(i % 3));
    note.mutable_gather()->set_round(i);
    note.mutable_gather()->set_purpose(std::string(100'000, 'x'));
    ASSERT_OK(journal.Write(note));
  }
  ASSERT_OK(journal.Write(NewNote("1")));
  const std::vector<proto::Note> notes = Journal::ReadNotes(folder).value();
  ASSERT_EQ(notes.size(), 2);
  EXPECT_EQ(notes[0].gather().round(), 297);
  EXPECT_EQ(notes[1].gather().round(), 299);
  EXPECT_LT(std::filesystem::file_size(folder / "notes"), 6 << 20);
}

}  // namespace
}  // namespace shardline
