#include "common/base/escape.h"

#include <gtest/gtest.h>

namespace reprise {
namespace {

TEST(EscapeControls, LeavesTextAlone) {
  for (const char* text : {"", "plain", R"(CORP\ann "x")", "naïve 東京 שלום 👩‍🚀"}) {
    EXPECT_EQ(EscapeControls(text), text);
  }
}

TEST(EscapeControls, SpellsOutWhatCouldCommandATerminal) {
  EXPECT_EQ(EscapeControls(std::string_view("a\r\n\t\0\x1B[2J\x7F", 10)),
            R"(a\r\n\t\u0000\u001b[2J\u007f)");
  EXPECT_EQ(EscapeControls("\xC2\x9B\xE2\x80\xA8\xE2\x80\xAE\xE2\x80\xAC"),
            R"(\u009b\u2028\u202e\u202c)");
  EXPECT_EQ(EscapeControls("\x9B.\xE2\x80"), R"(\x9b.\xe2\x80)");
}

}  // namespace
}  // namespace reprise
