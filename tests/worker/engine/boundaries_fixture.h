#pragma once

#include <algorithm>
#include <filesystem>
#include <future>
#include <vector>

#include "tests/worker/engine/tiers_fixture.h"

namespace reprise {

// For models that can resume only at the boundaries that a request has kept.
class BoundariesTest : public TiersTest {
 protected:
  BoundariesTest() {
    options_.max_context = 1024;
    options_.pages = 200;
  }

  // The first `shared` tokens of `request`, and then others.
  static Request Branch(Request request, int shared, uint64_t seed, int more = 40) {
    request.prompt.resize(shared);
    for (const TokenId token : Prompt(seed, more).prompt) request.prompt.push_back(token);
    return request;
  }

  static Request NextTurn(const EngineRig::Result& turn) {
    Request request = turn.request;
    request.prompt.insert(request.prompt.end(), turn.reply.begin(), turn.reply.end());
    return Branch(request, request.prompt.size(), 99);
  }

  static ChunkKey KeyOf(const Request& request, int chunk, int table) {
    const ChunkKey root = RootKey("test", kTestChunk, request.tenant, "");
    return KeyInTable(ChunkKeys(root, request.prompt, kTestChunk)[chunk], table);
  }

  // Empty if the engine does not have it.
  static std::vector<std::byte> ImageOf(EngineRig& rig, const ChunkKey& key) {
    std::promise<std::vector<std::byte>> image;
    rig.engine.Export(key, "", [&](const StatusOr<LentImage>& lent) {
      image.set_value(lent.ok() ? std::vector((*lent)->begin(), (*lent)->end())
                                : std::vector<std::byte>());
    });
    rig.RunToIdle();
    return image.get_future().get();
  }

  static PeerPrefix From(EngineRig& peer, int tokens) {
    return {[&peer](const ChunkKey& key, std::span<std::byte> image, const auto& done) {
              const std::vector<std::byte> found = ImageOf(peer, key);
              std::ranges::copy(found, image.begin());
              done(found.empty() ? NotFound("no such chunk") : OkStatus());
            },
            tokens};
  }

  // They share a system prompt of 200 tokens.
  std::vector<int> CachedOfFiveChats(bool burst) const {
    EngineRig rig(options_);
    std::vector<const EngineRig::Result*> chats;
    for (int chat = 0; chat < 5; ++chat) {
      chats.push_back(&rig.Submit(Branch(Prompt(1, 200), 200, 10 + chat, 80)));
      if (!burst) rig.RunToIdle();
    }
    rig.RunToIdle();
    std::vector<int> cached(chats.size());
    std::ranges::transform(chats, cached.begin(), [](auto* chat) { return *chat->cached_tokens; });
    return cached;
  }

  // Turns the stored page into zeros.
  void Damage(const Request& request, int chunk, int table) const {
    for (const std::filesystem::path& file : Files()) {
      if (!file.string().ends_with(ToHex(KeyOf(request, chunk, table)) + ".kv")) continue;
      const auto size = std::filesystem::file_size(file);
      std::filesystem::resize_file(file, 0);
      std::filesystem::resize_file(file, size);
    }
  }
};

}  // namespace reprise
