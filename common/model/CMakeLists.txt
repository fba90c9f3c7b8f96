reprise_library(reprise_model_files
  SOURCES file_hash.cc generation_defaults.cc json_fields.cc model_config.cc model_files.cc
          safetensors.cc
  DEPS reprise_base)
