#include "common/options.h"

#include <cstdlib>
#include <fstream>

#include "tests/matchers.h"

namespace shardline {
namespace {

using testing::ElementsAre;

class OptionsTest : public testing::Test {
 protected:
  OptionsTest() {
    options.Add("batch_size", &batch_size, "").Range(1).Saved();
    options.Add("lr", &lr, "").Saved();
    options.Add("json", &json, "");
    options.Add("samples", &samples, "").Range(0).Saved();
    options.Add("optimizer", &optimizer, "").OneOf({"adam", "sgd"}).Alias("o");
  }

  auto Flags(const std::vector<std::string>& arguments) { return options.ParseFlags(arguments); }
  absl::Status Yaml(std::string_view text) { return options.ParseYaml(text, "c.yaml"); }

  Options options;
  int batch_size = 128;
  double lr = 0.01;
  bool json = false;
  std::vector<int> samples = {25, 10};
  std::string optimizer = "adam";
};

TEST_F(OptionsTest, ReadsEachFormOfFlag) {
  EXPECT_THAT(Flags({"--batch-size=7", "--json", "path", "--lr", "-1e-3", "-o", "sgd", "--samples",
                     "[3, 2,1]", "--", "--lr"})
                  .value(),
              ElementsAre("path", "--lr"));
  EXPECT_EQ(std::tie(batch_size, json, lr, optimizer), std::make_tuple(7, true, -1e-3, "sgd"));
  EXPECT_THAT(samples, ElementsAre(3, 2, 1));
  EXPECT_TRUE(Flags({"--json", "False"}).value().empty());
  EXPECT_FALSE(json);
}

TEST_F(OptionsTest, FlagsMayComeFromAFileOrFromVariables) {
  const std::string path = TestPath("flags");
  std::ofstream(path)
      << "# A comment\r\n--batch_size=7\r\n\r\n  --json\n--lr=1\n--fromenv=optimizer\n";
  EXPECT_BAD_INPUT(Flags({"--flagfile", path}), "FLAGS_optimizer is not set");
  setenv("FLAGS_optimizer", "sgd", /*replace=*/1);
  ASSERT_OK(Flags({"--flagfile", path, "--lr=2"}));
  EXPECT_EQ(std::tie(batch_size, json, lr, optimizer), std::make_tuple(7, true, 2, "sgd"));
  std::ofstream(path) << "--flagfile=" << path;
  EXPECT_BAD_INPUT(Flags({"--flagfile", path}), "includes itself");
}

TEST_F(OptionsTest, AListOfStringsCollectsTheFilesItemsAndThenTheFlags) {
  Option::Strings words;
  Option::Strings pairs;
  options.Add("words", &words, "");
  options.Add("pairs", &pairs, "");
  ASSERT_OK(Flags({"--words", "c,d", "--words=--e", "--pairs", "A=2"}));
  ASSERT_OK(Yaml("words: ['a, b', 010, '']\npairs:\n  A: 1\n  B:\n"));
  EXPECT_THAT(words, ElementsAre("a, b", "010", "", "c,d", "--e"));
  EXPECT_THAT(pairs, ElementsAre("A=1", "B", "A=2"));
  EXPECT_BAD_INPUT(Yaml("words: [a, null]"), "c.yaml:1: words: item 2 is not text");
  EXPECT_BAD_INPUT(Yaml("pairs: {A: [1]}"), "item 1 is not text");
}

TEST_F(OptionsTest, AFlagBeatsTheFileWhichBeatsTheCheckpoint) {
  ASSERT_OK(Flags({"--batch_size", "1"}));
  ASSERT_OK(Yaml("batch_size: 2\nlr: 2\noptimizer: null\n"));
  ASSERT_OK(
      options.RestoreSettings({{"batch_size", "3"}, {"lr", "3"}, {"samples", "3"}, {"x", "3"}}));
  EXPECT_EQ(options.SavedSettings(), (std::map<std::string, std::string>{
                                         {"batch_size", "1"}, {"lr", "2"}, {"samples", "3"}}));
  EXPECT_EQ(optimizer, "adam");
}

TEST_F(OptionsTest, TakesAnotherProgramsNamesSectionsAndFractions) {
  options.AddSynonym("TRAIN.rate", "lr");
  options.AddSynonym("size", "batch_size", /*unset=*/"0");
  options.Ignore({"TRAIN.colour"});
  ASSERT_OK(Flags({"--size", "0"}));
  ASSERT_OK(Yaml("TRAIN:\n  rate: 1/3\n  colour: [red]\nsize: 5\n"));
  EXPECT_EQ(std::tie(lr, batch_size), std::make_tuple(1.0 / 3, 5));
  EXPECT_EQ(std::stod(options.SavedSettings().at("lr")), 1.0 / 3);
  EXPECT_BAD_INPUT(Yaml("TRAIN:\n  rat: 1"),
                   "c.yaml:2: unknown key 'TRAIN.rat'; did you mean TRAIN.rate?");
  EXPECT_BAD_INPUT(Yaml("lr: 1\nTRAIN: {rate: 2}"), "TRAIN.rate is set twice");
  EXPECT_BAD_INPUT(Flags({"--lr", "1/0"}), "expected a number");
}

TEST_F(OptionsTest, BadFlagsAreNamed) {
  EXPECT_BAD_INPUT(Flags({"--bach_size", "1"}),
                   "unknown flag --bach_size; did you mean --batch_size?");
  EXPECT_BAD_INPUT(Flags({"--batch_size", "0"}),
                   "--batch_size: expected a whole number from 1, not '0'");
  EXPECT_BAD_INPUT(Flags({"--batch_size", "99999999999"}), "expected a whole number");
  EXPECT_BAD_INPUT(Flags({"--lr", "nan"}), "expected a number");
  EXPECT_BAD_INPUT(Flags({"--lr", "--json"}), "--lr needs a value");
  EXPECT_BAD_INPUT(Flags({"--samples", "[]"}), "--samples: expected a whole number");
  EXPECT_BAD_INPUT(Flags({"-o", "adamw"}), "expected one of adam, sgd");
}

TEST_F(OptionsTest, BadFilesAreNamedByLine) {
  EXPECT_BAD_INPUT(Yaml("lr: 1\nsample: [1]"),
                   "c.yaml:2: unknown key 'sample'; did you mean samples?");
  EXPECT_BAD_INPUT(Yaml("lr: 1\nlr: 2"), "c.yaml:2: lr is set twice");
  EXPECT_BAD_INPUT(Yaml("lr: {a: 1}"), "c.yaml:1: lr: expected a value or a flat list");
  EXPECT_BAD_INPUT(Yaml("samples: [25, 1"), "c.yaml:1: ");
  EXPECT_BAD_INPUT(Yaml("# a comment\n,lr: 1"),
                   "c.yaml:2: it is not YAML at column 1: a stray sign");
  EXPECT_BAD_INPUT(Yaml("TRAIN:\n\tlr: 1"), "c.yaml:2: indent with spaces");
  EXPECT_BAD_INPUT(Yaml("lr:\u00a01\nsamples: 2"), "a no-break space");
  EXPECT_BAD_INPUT(Yaml("just words"), "expected lines of 'key: value'");
  EXPECT_BAD_INPUT(Yaml("lr: 1\n---\nlr: 2"), "c.yaml:3: a second document");
}

}  // namespace
}  // namespace shardline
