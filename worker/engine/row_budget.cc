#include "worker/engine/row_budget.h"

#include <algorithm>
#include <numeric>

namespace reprise {

std::vector<int> ShareRows(std::span<const int> needs, int budget, int chunk_tokens) {
  std::vector<int> shares(needs.size());
  if (needs.empty()) return shares;
  int left = std::max(budget, chunk_tokens);
  const auto give = [&](int prompt, int most) {
    const int need = needs[prompt] - shares[prompt];
    const int rows = need <= most ? need : most / chunk_tokens * chunk_tokens;
    shares[prompt] += rows;
    left -= rows;
  };
  give(0, std::max(left / 2, chunk_tokens));

  std::vector<int> shortest_first(needs.size());
  std::iota(shortest_first.begin(), shortest_first.end(), 0);
  std::ranges::sort(shortest_first, {},
                    [&](int prompt) { return std::pair(needs[prompt], prompt); });
  for (const int prompt : shortest_first) give(prompt, left);
  return shares;
}

size_t PrefillTurns::ChooseFirst(std::span<const Owner> owners) {
  const auto first = std::ranges::min_element(
      owners, {}, [&](const Owner& owner) { return ahead_[owner.tenant]; });
  const double least = ahead_[first->tenant];
  absl::flat_hash_map<TenantTag, double> waiting;
  for (const Owner& owner : owners) waiting[owner.tenant] = ahead_[owner.tenant] - least;
  ahead_ = std::move(waiting);
  return first - owners.begin();
}

}  // namespace reprise
