reprise_library(reprise_model
  SOURCES weights/checkpoint.cc decoder_model.cc decoder_pass.cc decoder_tensors.cc decoder_weights.cc
          load_model.cc residual_stream.cc rotary_table.cc shard.cc weights/tensor_source.cc
          latent_pass.cc weights/quantised_tensors.cc weights/stacked_experts.cc weights/stored_rows.cc weights/weight_loader.cc
  DEPS reprise_kernel_contract reprise_checkpoint)
