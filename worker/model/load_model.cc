#include "worker/model/load_model.h"

#include "worker/model/decoder_model.h"

namespace reprise {
namespace {

// Reads no weights. It is right to within the backend's padding.
int64_t WeightBytes(const Checkpoint& checkpoint, const RankShare& share) {
  WeightLoader counter(nullptr, checkpoint.tensors());
  REPRISE_CHECK(Decoder::Load(counter, checkpoint.spec(), share).ok());
  return counter.bytes();
}

StatusOr<std::unique_ptr<Model>> Load(Backend& backend, const Checkpoint& checkpoint, int slices,
                                      Communicator* communicator, bool fill) {
  ASSIGN_OR_RETURN(const RankShare share,
                   communicator == nullptr
                       ? RankShare::Make(slices)
                       : RankShare::Make(slices, communicator->rank(), communicator->ranks()));
  ASSIGN_OR_RETURN(const int64_t free_bytes, backend.FreeBytes());
  if (const int64_t bytes = WeightBytes(checkpoint, share); bytes > free_bytes) {
    return ResourceExhausted("the weights need {} MiB on {}, which has {} MiB free", bytes >> 20,
                             backend.description(), free_bytes >> 20);
  }
  WeightLoader loader(&backend, checkpoint.tensors(), checkpoint.fp8_activations());
  ASSIGN_OR_RETURN(Decoder decoder, Decoder::Load(loader, checkpoint.spec(), share));
  if (fill) RETURN_IF_ERROR(loader.FillAll());
  RETURN_IF_ERROR(checkpoint.CheckUnchanged());
  return std::make_unique<DecoderModel>(backend, communicator, checkpoint, share,
                                        std::move(decoder));
}

}  // namespace

StatusOr<std::unique_ptr<Model>> LoadModel(Backend& backend, const Checkpoint& checkpoint,
                                           int slices) {
  return Load(backend, checkpoint, slices, nullptr, /*fill=*/true);
}

StatusOr<std::unique_ptr<Model>> LoadShard(Backend& backend, const Checkpoint& checkpoint,
                                           int slices, Communicator& communicator) {
  return Load(backend, checkpoint, slices, &communicator, /*fill=*/true);
}

StatusOr<std::unique_ptr<Model>> LayOutShard(Backend& backend, const Checkpoint& checkpoint,
                                             int slices, Communicator* communicator) {
  return Load(backend, checkpoint, slices, communicator, /*fill=*/false);
}

}  // namespace reprise
