#include "scheduler/fleet/capabilities.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

namespace reprise {
namespace {

// Those that a worker of the first release, whose last was number `last_known`, would ignore.
std::vector<std::string> LaterFields(const google::protobuf::Descriptor& message, int last_known) {
  std::vector<std::string> names;
  for (int i = 0; i < message.field_count(); ++i) {
    if (message.field(i)->number() > last_known) names.emplace_back(message.field(i)->name());
  }
  return names;
}

// Whoever adds a field decides here whether it is a hint, or needs a row in capabilities.cc.
TEST(Capabilities, EveryLaterFieldIsAHintOrNeedsACapability) {
  EXPECT_THAT(LaterFields(*v1::ResolvedSampling::descriptor(), 10), testing::IsEmpty());
  EXPECT_THAT(LaterFields(*v1::WorkerGenerateRequest::descriptor(), 18),
              testing::ElementsAre("memory_only", "tenant_weight", "grammar", "min_tokens",
                                   "thinking_budget", "score_from", "score_top_logprobs",
                                   "check_from", "audit", "adapter", "adapter_name"));

  v1::WorkerGenerateRequest request;
  request.set_tenant_weight(2);
  EXPECT_TRUE(CapabilitiesNeededBy(request).none());
  request.set_memory_only(true);
  EXPECT_THAT(FieldsThatNeed(CapabilitiesNeededBy(request)),
              testing::ElementsAre("prompt_cache_retention"));
  request.set_grammar("any");
  request.set_min_tokens(1);
  request.mutable_thinking_budget();
  EXPECT_THAT(FieldsThatNeed(CapabilitiesNeededBy(request)),
              testing::ElementsAre("prompt_cache_retention", "constraint", "min_tokens",
                                   "thinking_token_budget"));
}

TEST(Capabilities, ThoseOfANewerWorkerAreLeftOut) {
  v1::WorkerDescription worker;
  for (const int capability : {-1, 63, 1000}) worker.mutable_capabilities()->Add(capability);
  worker.add_capabilities(v1::CAPABILITY_MEMORY_ONLY);
  EXPECT_EQ(CapabilitiesOf(worker), Capabilities().set(v1::CAPABILITY_MEMORY_ONLY));
}

}  // namespace
}  // namespace reprise
