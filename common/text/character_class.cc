#include "common/text/character_class.h"

#include <vector>

namespace reprise {
namespace {

constexpr uint64_t kCodePoints = 0x110000;
constexpr uint64_t kUnicodeRuns[] = {
#include "common/text/unicode_runs.inc"
    kCodePoints << 12};

std::vector<uint16_t> ExpandRuns() {
  std::vector<uint16_t> classes;
  classes.reserve(kCodePoints);
  uint16_t bits = 0;
  for (const uint64_t run : kUnicodeRuns) {
    classes.resize(run >> 12, bits);
    bits = run & 0xFFF;
  }
  return classes;
}

}  // namespace

const uint16_t* CharacterClasses() {
  // Never destroyed: other threads may still be tokenizing while the process exits.
  static const auto* const classes = new std::vector(ExpandRuns());
  return classes->data();
}

}  // namespace reprise
