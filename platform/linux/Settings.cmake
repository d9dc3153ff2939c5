# Saved conversations are tied to the code that computed them.
target_link_options(ds4p_host INTERFACE LINKER:--build-id)
