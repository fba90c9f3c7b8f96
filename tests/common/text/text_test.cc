// Equality with the `tokenizers` library is tested in test_tokenizer.py.
#include <random>
#include <thread>

#include "common/text/regex_splitter.h"
#include "common/text/segment_memo.h"
#include "common/text/stop_matcher.h"
#include "common/text/stream_decoder.h"
#include "common/text/tokenizer.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

using ::testing::ElementsAre;

// Ids 5 to 8 are the four bytes of U+1F600.
std::unique_ptr<Tokenizer> SmallTokenizer(std::string_view merges = R"(["a b"])") {
  return *Tokenizer::FromJson(fmt::format(R"({{
    "added_tokens": [{{"content": "<end>", "special": true}}, {{"content": "<think>"}}],
    "pre_tokenizer": {{"type": "ByteLevel", "add_prefix_space": false}},
    "model": {{"merges": {},
               "vocab": {{"a": 0, "b": 1, "Ġ": 2, "ab": 3, "<": 4, "ð": 5, "Ł": 6, "ĺ": 7, "Ģ": 8}}}}
  }})",
                                          merges));
}
constexpr TokenId kEnd = 9;
constexpr TokenId kThink = 10;

std::string RandomText(std::mt19937& random, std::string_view alphabet, size_t size) {
  std::string text(size, ' ');
  for (char& c : text) c = alphabet[random() % alphabet.size()];
  return text;
}

TEST(TokenizerTest, LooksTokensUp) {
  const auto tokenizer = SmallTokenizer();
  EXPECT_EQ(tokenizer->vocab_size(), 11);
  EXPECT_EQ(tokenizer->Find(" "), 2);
  EXPECT_EQ(tokenizer->Find("<think>"), kThink);
  EXPECT_EQ(tokenizer->Find("ba"), std::nullopt);
  EXPECT_TRUE(tokenizer->IsSpecial(kEnd));
  EXPECT_FALSE(tokenizer->IsSpecial(kThink));
  EXPECT_EQ(tokenizer->Bytes(-1), "");
  EXPECT_EQ(tokenizer->Bytes(11), "");
}

TEST(TokenizerTest, RefusesTextThatIsNotUtf8) {
  for (const char* text : {"ab\x80", "ab\xF0\x9F", "ab\xED\xA0\x80", "ab\xC0\x80"}) {
    EXPECT_THAT(SmallTokenizer()->Encode(text),
                FailsWith(absl::StatusCode::kInvalidArgument, "at byte 2"));
  }
}

TEST(TokenizerTest, RefusesExactlyTheTextsOfMoreThanMaxTokens) {
  const auto tokenizer = SmallTokenizer();
  std::mt19937 random(1);
  SegmentMemo memo(1 << 20);
  // Short words; long ones, of which some bytes have no token; and added tokens alone.
  std::vector<std::string> texts = {"<end><think><end>"};
  for (const char* alphabet : {"ab ", "ab", "abzzz", " "}) {
    texts.push_back(RandomText(random, alphabet, 9000));
  }
  texts.emplace_back();
  for (int i = 0; i < 2000; ++i) texts.back() += "ab";
  for (const std::string& text : texts) {
    const std::vector<TokenId> ids = *tokenizer->Encode(text);
    for (int remembered = 0; remembered < 2; ++remembered) {
      EXPECT_THAT(tokenizer->Encode(text, {.memo = &memo, .max_tokens = ids.size() - 1}),
                  FailsWith(absl::StatusCode::kResourceExhausted, "more than"));
      EXPECT_EQ(tokenizer->Encode(text, {.memo = &memo, .max_tokens = ids.size()}).value(), ids);
    }
  }
}

TEST(TokenizerTest, StopsAtTheSegmentThatPassesMaxTokens) {
  std::mt19937 random(1);
  SegmentMemo memo(1 << 20);
  const std::string text = RandomText(random, "ab ", 100'000);
  EXPECT_FALSE(SmallTokenizer()->Encode(text, {.memo = &memo, .max_tokens = 100}).ok());
  EXPECT_EQ(memo.stats().misses, 1);
}

TEST(RegexSplitterTest, RefusesAMatchThatStartsBeforeTheSearch) {
  ASSERT_OK_AND_ASSIGN(const RegexSplitter splitter, RegexSplitter::Compile(R"((?<=\K.))"));
  EXPECT_THAT(splitter.Split("abc", [](std::string_view) { return OkStatus(); }),
              FailsWith(absl::StatusCode::kInvalidArgument, "matches backwards"));
}

TEST(StreamDecoderTest, HoldsBackACharacterUntilItIsWhole) {
  const auto tokenizer = SmallTokenizer();
  StreamDecoder decoder(*tokenizer);
  std::vector<std::string> pieces;
  for (const TokenId id : {5, 6, 7, 8, 8, kEnd, kThink, 5, 6}) pieces.push_back(decoder.Push(id));
  EXPECT_THAT(pieces, ElementsAre("", "", "", "\U0001F600", "\uFFFD", "", "<think>", "", ""));
  EXPECT_EQ(decoder.Finish(), "\uFFFD");
}

TEST(SegmentMemoTest, AGrownTextEncodesOnlyItsEnd) {
  const auto tokenizer = SmallTokenizer();
  std::mt19937 random(1);
  SegmentMemo memo(1 << 20);
  std::string text = RandomText(random, "ab ", 50'000);
  ASSERT_OK(tokenizer->Encode(text, {.memo = &memo}));
  const uint64_t segments = memo.stats().misses;
  ASSERT_GT(segments, 20);

  text += "b ab";
  EXPECT_EQ(*tokenizer->Encode(text, {.memo = &memo}), *tokenizer->Encode(text));
  EXPECT_EQ(memo.stats().hits, segments - 1);
  EXPECT_EQ(memo.stats().misses, segments + 1);
}

TEST(SegmentMemoTest, TenantsAndTokenizersShareNothing) {
  const auto tokenizer = SmallTokenizer();
  const auto other = SmallTokenizer("[]");
  std::mt19937 random(2);
  const std::string text = RandomText(random, "ab ", 500);
  SegmentMemo memo(1 << 20);
  ASSERT_OK(tokenizer->Encode(text, {.memo = &memo, .tenant = "a"}));
  ASSERT_OK(tokenizer->Encode(text, {.memo = &memo, .tenant = "b"}));
  EXPECT_EQ(*other->Encode(text, {.memo = &memo, .tenant = "a"}), *other->Encode(text));
  EXPECT_EQ(memo.stats().hits, 0);

  memo.Forget([](const std::string& tenant) { return tenant == "a"; });
  ASSERT_OK(tokenizer->Encode(text, {.memo = &memo, .tenant = "a"}));
  EXPECT_EQ(memo.stats().hits, 0);
  ASSERT_OK(tokenizer->Encode(text, {.memo = &memo, .tenant = "b"}));
  EXPECT_EQ(memo.stats().hits, 1);
}

TEST(SegmentMemoTest, EvictsTheLeastRecentlyUsed) {
  SegmentMemo memo(4096);
  std::vector<TokenId> ids = {1};
  memo.Remember({.text = "kept"}, ids);
  for (int i = 0; i < 100; ++i) {
    memo.Remember({.text = std::to_string(i)}, {});
    ASSERT_TRUE(memo.Append({.text = "kept"}, ids));
    ASSERT_LE(memo.stats().bytes, 4096);
  }
  EXPECT_FALSE(memo.Append({.text = "0"}, ids));
  EXPECT_TRUE(memo.Append({.text = "99"}, ids));
}

TEST(SegmentMemoTest, ThreadsGetTheSameIdsWhileItEvicts) {
  const auto tokenizer = SmallTokenizer();
  SegmentMemo memo(16 << 10);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 500; ++i) {
        std::mt19937 random(i / 2 % 50);
        const std::string text = RandomText(random, "ab ", 200);
        EXPECT_EQ(*tokenizer->Encode(text, {.memo = &memo}), *tokenizer->Encode(text));
      }
    });
  }
  threads.clear();
  EXPECT_GT(memo.stats().hits, 0);
  EXPECT_GT(memo.stats().misses, 50);
}

TEST(StopMatcherTest, HoldsBackOnlyWhatMayBeginAStop) {
  StopMatcher matcher(std::vector<std::string>{"", "END", "\u00E9!"});
  EXPECT_EQ(matcher.Push("an E"), "an ");
  EXPECT_EQ(matcher.Push("N"), "");
  EXPECT_EQ(matcher.Push("\u00E8\u00E9"), "EN\u00E8");
  EXPECT_FALSE(matcher.stopped());
  EXPECT_EQ(matcher.Finish(), "\u00E9");
}

TEST(StopMatcherTest, AStopMayTakeInAHiddenTokenButNotBeginWithinOne) {
  const auto shown = [](const std::string& stop) {
    StopMatcher matcher(std::vector<std::string>{stop});
    std::string text = matcher.Push("Low");
    text += matcher.PushHidden("<|start|>");
    text += matcher.Push(" tide");
    return text + matcher.Finish();
  };
  for (const char* stop : {"<|start|>", "<|", "<|start|> ti"}) EXPECT_EQ(shown(stop), "Low");
  for (const char* stop : {"w<|start|>", "w t"}) EXPECT_EQ(shown(stop), "Lo");
  for (const char* stop : {"start", "|", "|> t", "w<|start|>!"}) EXPECT_EQ(shown(stop), "Low tide");
}

// The text before the first stop to be completed, found the slow way.
std::optional<std::string> BeforeFirstStop(const std::string& text,
                                           const std::vector<std::string>& stops) {
  for (size_t end = 1; end <= text.size(); ++end) {
    for (size_t begin = 0; begin < end; ++begin) {
      if (std::ranges::count(stops, text.substr(begin, end - begin)) > 0) {
        return text.substr(0, begin);
      }
    }
  }
  return std::nullopt;
}

TEST(StopMatcherTest, EqualsASearchHoweverTheTextIsDivided) {
  std::mt19937 random(3);
  int stopped = 0;
  for (int round = 0; round < 1000; ++round) {
    std::vector<std::string> stops(1 + random() % 3);
    for (std::string& stop : stops) stop = RandomText(random, "ab", 3 + random() % 5);
    const std::string text = RandomText(random, "ab", 16);
    StopMatcher matcher(stops);
    std::string shown;
    for (size_t at = 0, size = 0; at < text.size(); at += size) {
      size = random() % 5;
      shown += matcher.Push(text.substr(at, size));
    }
    const auto expected = BeforeFirstStop(text, stops);
    ASSERT_EQ(matcher.stopped(), expected.has_value());
    ASSERT_EQ(shown + matcher.Finish(), expected.value_or(text));
    stopped += matcher.stopped();
  }
  EXPECT_GT(stopped, 100);
  EXPECT_LT(stopped, 900);
}

}  // namespace
}  // namespace reprise
