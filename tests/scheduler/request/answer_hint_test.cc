#include "scheduler/request/answer_hint.h"

#include "common/text/segment_memo.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

TEST(AnswerHint, IsRecalledForTheTenantThatSentTheSchemaBefore) {
  SegmentMemo memo(1 << 20);
  const auto hinted = [&](std::string_view tenant) {
    v1::GenerateRequest request;
    request.mutable_constraint()->set_json_schema(R"({ "title" :  "é" })");
    request.mutable_chat()->add_tools("{}");
    request.mutable_chat()->add_messages()->set_role("user");
    AddAnswerHint(request, {.memo = &memo, .tenant = tenant});
    return request.chat().messages(0).content();
  };
  const std::string first = hinted("a");
  EXPECT_THAT(first, testing::EndsWith(R"("é"})"));
  EXPECT_EQ(hinted("a"), first);
  EXPECT_EQ(hinted("b"), first);
  EXPECT_EQ(memo.stats().hits, 1);
}

}  // namespace
}  // namespace reprise
