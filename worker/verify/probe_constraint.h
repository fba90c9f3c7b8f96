// A grammar for checks, over made-up tokens, so that it suits any model and needs no tokenizer.
#pragma once

#include <memory>
#include <span>

#include "worker/constraint/lazy.h"
#include "worker/constraint/vocabulary.h"
#include "worker/engine/request.h"

namespace reprise {

std::shared_ptr<Lazy<Vocabulary>> ProbeVocabulary(int size);

// The request under a grammar whose mask changes with every token, and which is never complete.
Request Constrained(Request request);

// DATA_LOSS unless the reply keeps to that grammar. It does not use the matcher.
Status CheckKeepsConstraint(std::span<const TokenId> reply);

}  // namespace reprise
