#pragma once

#include <filesystem>
#include <vector>

#include "tests/support/temp_dir.h"
#include "tests/worker/engine/engine_rig.h"

namespace reprise {

// For tests of the lower tiers under a whole engine, whose rig checks every pick.
class TiersTest : public testing::Test {
 protected:
  TiersTest() {
    options_.pages = 9;
    options_.max_context = 144;
  }

  // Eight chunks and a token, which fill the device.
  static Request History(uint64_t seed, const char* tenant = "") {
    Request request = Prompt(seed, 129, 1);
    request.tenant = tenant;
    return request;
  }

  int CachedAfterRestart(const TestTiers& tiers, const Request& request) const {
    EngineRig rig(options_, tiers);
    const EngineRig::Result& result = rig.Run(request);
    EXPECT_OK(result.ending->status);
    return result.cached_tokens.value();
  }

  std::vector<std::filesystem::path> Files() const {
    return {std::filesystem::directory_iterator(disk_.folder), {}};
  }

  std::filesystem::path FileOfChunk(const Request& request, int chunk) const {
    const ChunkKey root = RootKey("test", kTestChunk, request.tenant, "");
    const std::string key = ToHex(ChunkKeys(root, request.prompt, kTestChunk)[chunk]);
    for (const std::filesystem::path& file : Files()) {
      if (file.string().ends_with(key + ".kv")) return file;
    }
    return "";
  }

  EngineOptions options_ = SmallEngine(2);
  TempDir temp_;
  TestTiers disk_{.folder = temp_.path() / "kv"};
};

}  // namespace reprise
