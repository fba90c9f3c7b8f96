#include "kernels/host/paged_rows.h"

#include <algorithm>
#include <span>

#include "kernels/numerics/fp8_exponent.h"

namespace reprise {

void PagedRows::Write(const Bf16* values, Bf16* pages, PageSlot at, int group) const {
  const std::span all(values, groups.width(group));
  if (format == KvFormat::kBf16) {
    std::ranges::transform(all, pages + Offset(at.page, at.slot) + group * groups.first,
                           FiniteOrClamped);
    return;
  }
  uint16_t top = 0;
  for (const Bf16 value : all) top = std::max<uint16_t>(top, FiniteOrClamped(value).bits & 0x7FFF);
  const Fp8Exponent exponent = Fp8Exponent::For({top});
  auto* page = reinterpret_cast<uint8_t*>(pages + Offset(at.page));
  page[groups.ExponentAt(page_tokens, at.slot, group)] = exponent.bits;
  std::ranges::transform(all, page + groups.CodesAt(page_tokens, at.slot, group),
                         [&](Bf16 value) { return exponent.Narrow(FiniteOrClamped(value)).bits; });
}

const Bf16* PagedRows::Read(const Bf16* pages, PageSlot at, std::vector<Bf16>& buffer,
                            int count) const {
  if (format == KvFormat::kBf16) return pages + Offset(at.page, at.slot);
  const auto* page = reinterpret_cast<const uint8_t*>(pages + Offset(at.page));
  buffer.resize(count * (groups.first + groups.second));
  Bf16* out = buffer.data();
  for (int slot = at.slot; slot < at.slot + count; ++slot) {
    for (const int group : {0, 1}) {
      const Fp8Exponent exponent = {page[groups.ExponentAt(page_tokens, slot, group)]};
      const uint8_t* codes = page + groups.CodesAt(page_tokens, slot, group);
      out = std::transform(codes, codes + groups.width(group), out,
                           [&](uint8_t code) { return exponent.Widen({code}); });
    }
  }
  return buffer.data();
}

}  // namespace reprise
