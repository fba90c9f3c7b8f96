#include "worker/verify/probe_constraint.h"

#include <string>
#include <vector>

namespace reprise {
namespace {

// A token is one of four letters. In the grammar, each letter decides which two may follow it.
constexpr int kLetters = 4;

}  // namespace

std::shared_ptr<Lazy<Vocabulary>> ProbeVocabulary(int size) {
  auto vocabulary = std::make_shared<Lazy<Vocabulary>>([size] {
    std::vector<Vocabulary::Token> tokens(size);
    for (TokenId id = 0; id < size; ++id) tokens[id].bytes = static_cast<char>('a' + id % kLetters);
    return Vocabulary(std::move(tokens));
  });
  vocabulary->Get().IgnoreError();  // Now, so that no check waits for it.
  return vocabulary;
}

Request Constrained(Request request) {
  request.constraint.grammar = R"(
      root ::= b | c
      a ::= "a" (b | c)
      b ::= "b" (c | d)
      c ::= "c" (d | a)
      d ::= "d" (a | b | "."))";
  request.stop_ids = {0};
  return request;
}

Status CheckKeepsConstraint(std::span<const TokenId> reply) {
  for (int last = 0; const TokenId token : reply) {
    const int ahead = (token + kLetters - last) % kLetters;
    if (ahead != 1 && ahead != 2) return DataLoss("token {} was picked against its mask", token);
    last = token % kLetters;
  }
  return OkStatus();
}

}  // namespace reprise
