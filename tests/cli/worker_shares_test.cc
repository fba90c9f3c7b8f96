#include "cli/worker_shares.h"

#include <gmock/gmock.h>

#include <cstdlib>

namespace reprise::cli {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::IsEmpty;
using Gpus = std::vector<std::string>;

TEST(DivideMachineTest, DividesCoresButLeavesEachWorkerOne) {
  EXPECT_THAT(DivideMachine(3, 16, {}), Each(FieldsAre(5, IsEmpty(), 3)));
  EXPECT_THAT(DivideMachine(3, 2, {}), Each(FieldsAre(1, IsEmpty(), 3)));
}

TEST(DivideMachineTest, GivesEachWorkerAsManyGpus) {
  EXPECT_THAT(DivideMachine(2, 8, Gpus{"7", "6", "5", "4", "3"}),
              ElementsAre(FieldsAre(4, Gpus{"7", "6"}, 1), FieldsAre(4, Gpus{"5", "4"}, 1)));
}

TEST(DivideMachineTest, SharesGpusThatAreTooFew) {
  EXPECT_THAT(DivideMachine(3, 3, Gpus{"a", "b"}),
              ElementsAre(FieldsAre(1, Gpus{"a"}, 2), FieldsAre(1, Gpus{"b"}, 2),
                          FieldsAre(1, Gpus{"a"}, 2)));
}

TEST(VisibleGpusTest, FollowsTheEnvironment) {
  setenv("CUDA_VISIBLE_DEVICES", "2,GPU-ab,-1,3", /*replace=*/1);
  EXPECT_THAT(VisibleGpus(), ElementsAre("2", "GPU-ab"));
  setenv("CUDA_VISIBLE_DEVICES", "", /*replace=*/1);
  EXPECT_THAT(VisibleGpus(), IsEmpty());
}

}  // namespace
}  // namespace reprise::cli
