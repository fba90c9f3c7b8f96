// Drafts from a model's own draft head. All its state is in the sequences' pages, so it resumes
// wherever the model does.
#pragma once

#include "worker/draft/drafter.h"

namespace reprise {

// A DrafterFactory, for the runner of a model with a draft head.
std::unique_ptr<Drafter> MakeHeadDrafter(Runner& runner);

// What that drafter guesses, with the hashes of its logits: `count` picks for each request. Each
// further pick takes one step of the layer for all requests together. No step may be in flight.
StatusOr<std::vector<std::vector<Pick>>> PickWithHead(Runner& runner,
                                                      std::span<const DraftRequest> requests);

}  // namespace reprise
