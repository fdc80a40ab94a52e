# Every setting, at its default:  vlmstream serve --config configs/default.yaml
# A variable such as VLMSTREAM_PORT overrides this file, and a flag overrides both.

model: HuggingFaceTB/SmolVLM-256M-Instruct  # a hub id or a folder
device: auto           # auto, cpu, cuda or cuda:N
dtype: auto            # auto, float32, bfloat16 or float16
exact: false           # true: no shortcut that can change an answer
pipeline: true         # false: the blocking baseline
random_weights: false  # true: timing only
target_ms: 33          # the latency that steps are sized for
kv_tokens:             # positions in the KV pool; empty: chosen for the device

host: 127.0.0.1
port: 8000
no_auth: false         # true: allow a host other than loopback, open to all who reach it
allowed_hosts: []      # further names that the service is reached by, such as a proxy's
allowed_origins: []    # pages on other origins that may call it

max_image_bytes: 33554432
max_image_pixels: 64000000
max_prompt_chars: 4000
max_tokens: 1024
max_queries: 32
max_streams: 256
max_json_bytes: 2097152

streams: {}
