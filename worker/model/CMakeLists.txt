reprise_library(reprise_weights
  SOURCES weights/fp8_tensors.cc weights/int4_tensors.cc weights/mxfp4_tensors.cc
          weights/nvfp4_tensors.cc
          weights/quantised_tensors.cc weights/stacked_experts.cc weights/stored_rows.cc
          weights/tensor_source.cc weights/towers.cc weights/weight_loader.cc
  DEPS reprise_checkpoint reprise_host_kernels)

reprise_library(reprise_layers
  SOURCES layers/attention.cc layers/expert_mixture.cc layers/gated_network.cc
          layers/latent_attention.cc layers/layer.cc layers/model_spec.cc layers/mtp_head.cc
          layers/rank_share.cc layers/residual_stream.cc layers/rotary_table.cc layers/workspace.cc
          layers/delta_net.cc layers/weighed_network.cc
          layers/branches.cc layers/dflash_head.cc layers/eagle_head.cc layers/taps.cc
  DEPS reprise_cache_layout reprise_weights)

reprise_library(reprise_families
  SOURCES families/decoder_config.cc families/families.cc families/quantization_config.cc
          families/latent_decoder.cc families/rope_config.cc families/standard_names.cc
          families/deepseek_v3.cc families/gemma3_text.cc families/glm_moe_dsa.cc families/granite.cc
          families/llama.cc families/mistral.cc families/olmo2.cc families/phi3.cc families/qwen2.cc
          families/qwen3.cc families/qwen3_5.cc families/smollm3.cc
          families/gemma4_text.cc families/gpt_oss.cc families/drafter_config.cc
  DEPS reprise_layers)

reprise_library(reprise_model
  SOURCES checkpoint.cc decoder.cc decoder_model.cc load_model.cc trained_drafter.cc
  DEPS reprise_families)
set_target_properties(reprise_weights reprise_layers reprise_families reprise_model
  PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
