reprise_library(reprise_adapters
  SOURCES adapter_layout.cc adapter_supply.cc peft_config.cc peft_folder.cc python_regex.cc
  DEPS reprise_chat reprise_host_kernels reprise_hub reprise_model reprise_worker_options
       PkgConfig::oniguruma)
set_target_properties(reprise_adapters PROPERTIES UNITY_BUILD ON)
