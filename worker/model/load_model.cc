#include "worker/model/load_model.h"

#include "worker/model/decoder_model.h"

namespace reprise {

StatusOr<std::unique_ptr<Model>> LoadModel(Backend& backend, const Checkpoint& checkpoint,
                                           int slices) {
  ASSIGN_OR_RETURN(const Shard shard, MakeShard(checkpoint.config(), slices));
  ASSIGN_OR_RETURN(DecoderWeights weights, LoadDecoderWeights(backend, checkpoint, shard));
  return std::make_unique<DecoderModel>(backend, std::move(weights), checkpoint.vocabulary());
}

}  // namespace reprise
