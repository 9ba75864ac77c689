// The rules are those of NVIDIA's "CUDA Compatibility" and its programming guide.

#include "ops/cuda/driver.h"

#include "gmock/gmock.h"

namespace shardline::cuda {
namespace {

const Build kBuild{13020, {75, 80, 90, 120}};

Driver With(int cuda_version, int capability) {
  return {cuda_version, {{"Other", 90}, {"Card", capability}}};
}

TEST(Driver, AnyOfTheSameMajorVersionOrALaterOneWillDo) {
  for (const int version : {13000, 13020, 14000}) EXPECT_TRUE(With(version, 90).Check(kBuild).ok());
}

TEST(Driver, AnOlderOneIsNamedBesideTheBuild) {
  EXPECT_EQ(With(12090, 90).Check(kBuild).message(),
            "the NVIDIA driver supports CUDA 12.9, but Shardline is built for CUDA 13.2; update "
            "the driver, or use the CPU");
}

TEST(Driver, ItsAgeDoesNotMatterWithoutGpus) {
  EXPECT_EQ(Driver{.cuda_version = 12090}.Check(kBuild).message(), "no GPU was found");
}

TEST(Driver, MachineCodeRunsOnTheLaterGpusOfItsGeneration) {
  for (const int capability : {75, 80, 86, 89, 90, 121})
    EXPECT_TRUE(With(13000, capability).CheckGpu(kBuild, 1).ok()) << capability;
}

TEST(Driver, AGpuOlderThanAllTheCodeIsNamedAndDoesNotSpoilTheOthers) {
  EXPECT_TRUE(With(13020, 70).CheckGpu(kBuild, 0).ok());
  EXPECT_EQ(With(13020, 70).CheckGpu(kBuild, 1).message(),
            "GPU 1 (Card) has compute capability 7.0, but Shardline has code for 7.5, 8.0, 9.0, "
            "12.0; choose a newer GPU with CUDA_VISIBLE_DEVICES, or use the CPU");
}

TEST(Driver, AnotherGenerationNeedsADriverThatCanCompileThePtx) {
  EXPECT_TRUE(With(13020, 110).CheckGpu(kBuild, 1).ok());
  EXPECT_THAT(With(13000, 110).CheckGpu(kBuild, 1).message(),
              testing::HasSubstr("update the NVIDIA driver from CUDA 13.0 to 13.2"));
}

}  // namespace
}  // namespace shardline::cuda
