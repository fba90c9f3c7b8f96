#include "worker/model/load_model.h"

#include "worker/model/decoder_model.h"

namespace reprise {
namespace {

StatusOr<std::unique_ptr<Model>> Load(Backend& backend, const Checkpoint& checkpoint,
                                      const Shard& shard, Communicator* communicator) {
  ASSIGN_OR_RETURN(DecoderWeights weights, LoadDecoderWeights(backend, checkpoint, shard));
  RETURN_IF_ERROR(checkpoint.CheckUnchanged());
  return std::make_unique<DecoderModel>(backend, communicator, std::move(weights),
                                        checkpoint.vocabulary());
}

}  // namespace

StatusOr<std::unique_ptr<Model>> LoadModel(Backend& backend, const Checkpoint& checkpoint,
                                           int slices) {
  ASSIGN_OR_RETURN(const Shard shard, MakeShard(checkpoint.config(), slices));
  return Load(backend, checkpoint, shard, nullptr);
}

StatusOr<std::unique_ptr<Model>> LoadShard(Backend& backend, const Checkpoint& checkpoint,
                                           int slices, Communicator& communicator) {
  ASSIGN_OR_RETURN(const Shard shard, MakeShard(checkpoint.config(), slices, communicator.rank(),
                                                communicator.ranks()));
  return Load(backend, checkpoint, shard, &communicator);
}

}  // namespace reprise
