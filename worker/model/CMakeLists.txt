reprise_library(reprise_model
  SOURCES checkpoint.cc decoder_model.cc decoder_pass.cc decoder_tensors.cc decoder_weights.cc
          load_model.cc residual_stream.cc rotary_table.cc shard.cc tensor_source.cc
          latent_pass.cc quantised_tensors.cc stacked_experts.cc stored_rows.cc weight_loader.cc
  DEPS reprise_kernel_contract reprise_model_files)
