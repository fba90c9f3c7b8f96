#include "scheduler/api/http/json_text.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <string>

#include "common/base/json.h"

namespace reprise::http {
namespace {

TEST(JsonTextTest, QuotesEveryPairOfBytesAsTheLibraryDoes) {
  for (int pair = 0; pair < 1 << 16; ++pair) {
    const std::string text = {static_cast<char>(pair >> 8), static_cast<char>(pair)};
    ASSERT_EQ(Quote(text), DumpJson(text)) << pair;
  }
}

TEST(JsonTextTest, NestsListsOfAnyLengthAndLeavesThemAsTheyWere) {
  JsonList list;
  Json expected = Json::array();
  for (int length = 0; length < 100; ++length) {
    const JsonObject inner = JsonObject().Add("before", 1).Add("list", list).Add("after", 2);
    const JsonObject outer = JsonObject().Add("twice", JsonList().Add(inner).Add(inner));
    const Json expected_inner = {{"before", 1}, {"list", expected}, {"after", 2}};
    ASSERT_EQ(outer.text(), DumpJson({{"twice", {expected_inner, expected_inner}}}));
    ASSERT_EQ(list.text(), DumpJson(expected));
    ASSERT_EQ(outer.bytes() + 2, outer.text().size());

    const std::string item(static_cast<size_t>(length) * 5, 'x');
    list.Add(Quote(item));
    expected.push_back(item);
  }
}

}  // namespace
}  // namespace reprise::http
