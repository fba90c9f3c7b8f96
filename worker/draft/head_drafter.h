// Drafts from a draft head. All its state is in the sequences' pages, so it resumes wherever the
// model does.
#pragma once

#include "worker/draft/drafter.h"

namespace reprise {

// For the runner of a model with this head. Its guesses reach the model's step through the token
// log, so the device runs a whole round without the host.
DrafterFactory HeadDrafters(const DraftHeadTraits& head);

// What that drafter guesses, with the hashes of its logits: `count` picks for each request. No step
// may be in flight.
StatusOr<std::vector<std::vector<Pick>>> PickWithHead(Runner& runner, const DraftHeadTraits& head,
                                                      std::span<const DraftRequest> requests);

}  // namespace reprise
