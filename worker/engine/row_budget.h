// How the prompts that are being prefilled share a step.
#pragma once

#include <span>
#include <vector>

namespace reprise {

// The rows that each prompt gets, given the rows that each still needs, with the prompts in their
// order of service. A share is whole chunks, or all that its prompt needs. The shares add up to at
// most `budget`, or one chunk if that is more.
//
// Half the budget goes to the first prompt, so that none starves. The rest goes to the shortest
// first, so that a short turn does not wait for a long document.
std::vector<int> ShareRows(std::span<const int> needs, int budget, int chunk_tokens);

}  // namespace reprise
