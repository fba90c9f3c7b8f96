#include "common/text/character_class.h"

#include <vector>

namespace reprise {
namespace {

constexpr uint32_t kCodePoints = 0x110000;
constexpr uint32_t kUnicodeRuns[] = {
#include "common/text/unicode_runs.inc"
    kCodePoints << 8};

std::vector<uint8_t> ExpandRuns() {
  std::vector<uint8_t> classes;
  classes.reserve(kCodePoints);
  uint8_t bits = 0;
  for (const uint32_t run : kUnicodeRuns) {
    classes.resize(run >> 8, bits);
    bits = run & 0xFF;
  }
  return classes;
}

}  // namespace

const uint8_t* CharacterClasses() {
  // Never destroyed: other threads may still be tokenizing while the process exits.
  static const auto* const classes = new std::vector(ExpandRuns());
  return classes->data();
}

}  // namespace reprise
