#include "common/text/tokenizer.h"

#include <algorithm>
#include <atomic>
#include <iterator>

#include "absl/container/flat_hash_set.h"
#include "common/text/segment_memo.h"
#include "common/text/spelling.h"
#include "common/text/tokenizer_spec.h"
#include "common/text/utf8.h"

namespace reprise {
namespace {

// Long text is remembered in segments of about this size, so that it still hits after growing.
constexpr size_t kSegmentBytes = 2048;
// Shorter text is as quickly encoded as looked up.
constexpr size_t kMinMemoBytes = 64;
// From here on, bounding the number of a word's tokens costs little beside merging them.
constexpr size_t kLongWordBytes = 1024;
// Positions within a word are 32-bit.
constexpr size_t kMaxTextBytes = 1 << 30;

uint64_t NewTokenizerIdentity() {
  static std::atomic<uint64_t> next = 0;
  return next++;
}

AddedTokenMatcher MatcherOf(const TokenizerSpec& spec, bool normalized) {
  std::vector<AddedToken> tokens;
  std::string storage;
  for (const AddedToken& token : spec.added_tokens) {
    if (token.normalized != normalized) continue;
    tokens.push_back(token);
    if (normalized) tokens.back().content = spec.normalizer.Apply(token.content, storage);
  }
  return AddedTokenMatcher(std::move(tokens));
}

// Appends the ids of `matches`, and calls `encode_gap` on what lies around them in `within`.
Status Interleave(std::span<const AddedTokenMatcher::Match> matches, ByteRange within,
                  absl::FunctionRef<Status(ByteRange)> encode_gap, std::vector<TokenId>& ids) {
  size_t done = within.begin;
  for (const auto& [id, range] : matches) {
    RETURN_IF_ERROR(encode_gap({done, range.begin}));
    ids.push_back(id);
    done = range.end;
  }
  return encode_gap({done, within.end});
}

std::string_view Slice(std::string_view text, ByteRange range) {
  return text.substr(range.begin, range.end - range.begin);
}

Status CheckCount(size_t tokens, const EncodeOptions& options) {
  if (tokens <= options.max_tokens) return OkStatus();
  return ResourceExhausted("the text has more than {} tokens", options.max_tokens);
}

}  // namespace

// Text passes through: added tokens, the normalizer, normalized added tokens, words, BPE.
struct Tokenizer::Pipeline {
  explicit Pipeline(TokenizerSpec spec)
      : raw_tokens(MatcherOf(spec, /*normalized=*/false)),
        normalizer(spec.normalizer),
        normalized_tokens(MatcherOf(spec, /*normalized=*/true)),
        metaspace(spec.metaspace),
        pre_tokenizer(std::move(spec.stages)),
        bpe(spec.bpe_ids, spec.merges, spec.ignore_merges, spec.fallback),
        prefix(std::move(spec.prefix)),
        suffix(std::move(spec.suffix)),
        token_bytes(std::move(spec.token_bytes)),
        strips_first_space(spec.strips_first_space) {
    for (const std::optional<TokenId> id : spec.fallback.value_or(Bpe::ByteIds())) {
      if (id) fallback_ids.insert(*id);
    }
    id_of_bytes.reserve(token_bytes.size());
    for (TokenId id = 0; id < std::ssize(token_bytes); ++id) {
      const bool is_spare = fallback_ids.contains(id) && id_of_bytes.contains(token_bytes[id]);
      if (!token_bytes[id].empty() && !is_spare) id_of_bytes[token_bytes[id]] = id;
    }
    for (const AddedToken& token : spec.added_tokens) {
      if (token.special) special_ids.insert(token.id);
    }
  }

  // Encodes the part of `text` that lies between two raw added tokens.
  Status EncodeGap(std::string_view text, ByteRange gap, const EncodeOptions& options,
                   std::vector<TokenId>& ids) const {
    std::string storage;
    std::span<const ByteRange> message_ranges = options.message_ranges;
    const bool starts_text = gap.begin == 0;
    if (normalizer.changes_text()) {
      Normalizer of_gap = normalizer;
      of_gap.starts_with_mark &= !(starts_text && options.continues_text);
      text = of_gap.Apply(Slice(text, gap), storage);
      gap = {0, text.size()};
      message_ranges = {};  // With a normalizer, no normalized token is special.
    }
    const auto encode = [&](ByteRange plain) {
      if (!metaspace) return EncodePlain(Slice(text, plain), options, ids);
      std::string marked = MarkSpaces(Slice(text, plain));
      const bool leads = starts_text && plain.begin == 0
                             ? metaspace != Metaspace::kNever && !options.continues_text
                             : metaspace == Metaspace::kAlways;
      if (leads && !marked.empty() && !marked.starts_with(kSpaceMark)) marked.insert(0, kSpaceMark);
      return EncodePlain(marked, options, ids);
    };
    return Interleave(normalized_tokens.FindAll(text, gap, message_ranges), gap, encode, ids);
  }

  // Encodes normalized text without added tokens. Its ids depend on nothing but its bytes, which
  // is what makes the memo safe.
  Status EncodePlain(std::string_view text, const EncodeOptions& options,
                     std::vector<TokenId>& ids) const {
    while (!text.empty() && ids.size() <= options.max_tokens) {
      const SegmentMemo::Key key = {identity, options.tenant,
                                    text.substr(0, pre_tokenizer.NextSafeCut(text, kSegmentBytes))};
      text.remove_prefix(key.text.size());
      SegmentMemo* memo = key.text.size() >= kMinMemoBytes ? options.memo : nullptr;
      if (memo != nullptr && memo->Append(key, ids)) continue;
      const size_t first = ids.size();
      RETURN_IF_ERROR(pre_tokenizer.Split(key.text, [&](std::string_view word) {
        if (word.size() >= kLongWordBytes) {
          RETURN_IF_ERROR(CheckCount(ids.size() + bpe.FewestTokens(word), options));
        }
        bpe.Encode(word, ids);
        return CheckCount(ids.size(), options);
      }));
      if (memo != nullptr) memo->Remember(key, std::span(ids).subspan(first));
    }
    return CheckCount(ids.size(), options);
  }

  const uint64_t identity = NewTokenizerIdentity();
  AddedTokenMatcher raw_tokens;
  Normalizer normalizer;
  AddedTokenMatcher normalized_tokens;
  std::optional<Metaspace> metaspace;
  PreTokenizer pre_tokenizer;
  Bpe bpe;
  std::vector<TokenId> prefix;
  std::vector<TokenId> suffix;

  std::vector<std::string> token_bytes;
  absl::flat_hash_map<std::string_view, TokenId> id_of_bytes;
  absl::flat_hash_set<TokenId> special_ids;
  absl::flat_hash_set<TokenId> fallback_ids;
  bool strips_first_space;
};

StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::FromJson(std::string_view tokenizer_json) {
  return FromSpec(ParseTokenizerSpec(tokenizer_json));
}

StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::FromParsedJson(const Json& file) {
  return FromSpec(ReadTokenizerSpec(file));
}

StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::FromSpec(StatusOr<TokenizerSpec> spec) {
  RETURN_IF_ERROR(WithContext(spec.status(), "tokenizer.json"));
  return std::unique_ptr<Tokenizer>(new Tokenizer(std::make_unique<Pipeline>(*std::move(spec))));
}

Tokenizer::Tokenizer(std::unique_ptr<const Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}
Tokenizer::~Tokenizer() = default;

StatusOr<std::vector<TokenId>> Tokenizer::Encode(std::string_view text,
                                                 const EncodeOptions& options) const {
  if (text.size() > kMaxTextBytes) {
    return InvalidArgument("the text has {} bytes; the limit is {}", text.size(), kMaxTextBytes);
  }
  if (const size_t valid = ValidUtf8Prefix(text); valid < text.size()) {
    return InvalidArgument("the text is not valid UTF-8 at byte {}", valid);
  }
  std::vector<ByteRange> message_ranges;
  std::ranges::copy_if(options.message_ranges, std::back_inserter(message_ranges),
                       [](ByteRange range) { return range.begin < range.end; });
  EncodeOptions tidied = options;
  tidied.message_ranges = message_ranges;

  std::vector<TokenId> ids;
  if (options.post_process) ids = pipeline_->prefix;
  const ByteRange all = {0, text.size()};
  RETURN_IF_ERROR(Interleave(
      pipeline_->raw_tokens.FindAll(text, all, message_ranges), all,
      [&](ByteRange gap) { return pipeline_->EncodeGap(text, gap, tidied, ids); }, ids));
  if (options.post_process) std::ranges::copy(pipeline_->suffix, std::back_inserter(ids));
  RETURN_IF_ERROR(CheckCount(ids.size(), options));
  return ids;
}

uint64_t Tokenizer::identity() const { return pipeline_->identity; }

int Tokenizer::vocab_size() const { return static_cast<int>(pipeline_->token_bytes.size()); }

std::string_view Tokenizer::Bytes(TokenId id) const {
  return id >= 0 && id < vocab_size() ? pipeline_->token_bytes[id] : std::string_view();
}

bool Tokenizer::IsSpecial(TokenId id) const { return pipeline_->special_ids.contains(id); }

bool Tokenizer::IsFallbackByte(TokenId id) const { return pipeline_->fallback_ids.contains(id); }

bool Tokenizer::strips_first_space() const { return pipeline_->strips_first_space; }

std::optional<TokenId> Tokenizer::Find(std::string_view bytes) const {
  const auto token = pipeline_->id_of_bytes.find(bytes);
  return token == pipeline_->id_of_bytes.end() ? std::nullopt : std::optional(token->second);
}

}  // namespace reprise
