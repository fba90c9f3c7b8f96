reprise_library(reprise_model_files
  SOURCES file_hash.cc generation_defaults.cc json_fields.cc model_config.cc model_files.cc
          optional_config.cc safetensors.cc support_check.cc token_settings.cc
  DEPS reprise_base)

reprise_library(reprise_hub
  SOURCES http_client.cc hub.cc hub_cache.cc hub_client.cc progress_bar.cc
  DEPS reprise_model_files reprise_text CURL::libcurl)
