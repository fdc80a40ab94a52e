# Every setting, at its default:  vlmstream serve --config configs/default.yaml
# A variable such as VLMSTREAM_PORT overrides this file, and a flag overrides both.

model: HuggingFaceTB/SmolVLM-256M-Instruct  # a hub id or a folder
detector: google/owlvit-base-patch32        # for boxes and points, where the model has none
tiles: false           # true: the model's own tiling, for fine detail
device: auto           # auto, cpu, cuda, cuda:N, mps, xpu or xpu:N
dtype: auto            # auto, float32, bfloat16 or float16
exact: false           # true: no shortcut that can change an answer
eager: false           # true: torch's own operators, with no compiled kernels and no graphs
pipeline: true         # false: the blocking baseline
draft: true            # false: do not try a query's last answer as a guess at its next
reused_tiles:          # the streams and crops whose patches are kept; empty: chosen for the device; 0: none
random_weights: false  # true: timing only
target_ms: 33          # the latency that steps are sized for
kv_tokens:             # positions in the KV pool; empty: chosen for the device
hang_s: 10             # of silence, until the engine is replaced

host:                  # empty: 127.0.0.1, or with lan 0.0.0.0
port: 8000
api_key:               # better given as VLMSTREAM_API_KEY; any host but loopback needs one
no_auth: false         # true: serve a network without a key
lan: false             # true: serve the network, with a certificate and a key made for it
tls_cert:              # your own PEM certificate
tls_key:               # and its private key, unless that is in the same file
data_dir:              # empty: the user's data folder, such as ~/.local/share/vlmstream
public_url:            # the address behind which a proxy serves it
allowed_hosts: []      # further names that the service is reached by, such as a proxy's
allowed_origins: []    # pages on other origins that may call it
login_follows_host: true  # false: a PUT that changes a camera's host must give its password again

max_image_bytes: 33554432
max_image_pixels: 64000000
max_prompt_chars: 4000
max_tokens: 1024
max_choices: 64
max_schema_bytes: 65536
max_schema_depth: 16
max_images: 16
max_messages: 64
max_calls: 32
max_queries: 32
max_streams: 256
max_json_bytes: 2097152
max_request_bytes: 67108864
max_request_values: 500000

retention_days: 30     # alerts that have ended go when they are older
retention_mb: 1000     # or when all together are larger, the oldest first
webhooks: []           # each with a url and a secret; see home.yaml
mqtt:                  # a host, and its port, username, password, tls, prefix and discovery_prefix

stall_s: 10            # without video, until a source counts as offline
poll_s: 1              # between requests to an address that gives one picture
ray:                   # the address of a Ray cluster, or local
replicas:              # on it; empty: one for each GPU, or else for each node
ingest_workers:        # the most processes that decode; empty: one for each core

streams: {}
