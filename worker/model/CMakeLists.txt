reprise_library(reprise_model
  SOURCES checkpoint.cc decoder_model.cc decoder_pass.cc decoder_tensors.cc decoder_weights.cc
          load_model.cc residual_stream.cc rotary_table.cc shard.cc tensor_source.cc
  DEPS reprise_kernel_contract reprise_model_files)
