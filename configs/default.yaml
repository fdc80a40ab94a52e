# This file lists every setting at its default:  vlmstream serve --config configs/default.yaml
# A variable such as VLMSTREAM_PORT overrides this file, and a flag overrides both.

model: HuggingFaceTB/SmolVLM-256M-Instruct  # The vision-language model, as a hub id or a folder.
model_url:             # An OpenAI-compatible server that runs `model`. Frames are then sent to it.
model_api_key:         # That server's key. Prefer to set it as VLMSTREAM_MODEL_API_KEY.
runner: engine         # transformers runs `model` through that library, as happens to families that the engine lacks.
trust_remote_code: false  # true lets the transformers runner run code that is published with `model`.
models: {}             # Further models by name, for queries, rules and calls; see models.yaml.
detector: google/owlvit-base-patch32        # It finds boxes and points if the model cannot.
search_model: google/siglip2-base-patch16-224  # It is downloaded at the first search, or for a stream with `remember`.
tiles: false           # true cuts each frame into several tiles, for fine detail.
device: auto           # auto, cpu, cuda, cuda:N, mps, xpu or xpu:N
dtype: auto            # auto, float32, bfloat16 or float16
exact: false           # true turns off every shortcut that can change an answer.
eager: false           # true uses torch's own operators, with no compiled kernels and no graphs.
pipeline: true         # false runs the blocking loop, which is the baseline.
draft: true            # false stops trying a query's last answer as a guess at its next.
reused_tiles:          # How many streams and crops keep their patches. Empty suits the model and device, and 0 keeps none.
random_weights: false  # true uses random weights, which is useful only for timing.
target_ms: 33          # The latency for which the engine sizes its steps.
kv_tokens:             # The number of positions in the KV pool. Empty suits the device.
hang_s: 10             # A model's process is replaced after this many seconds of silence.

host:                  # Empty means 127.0.0.1, or 0.0.0.0 with lan.
port: 8000
api_key:               # Any host but loopback needs a key. Prefer to set it as VLMSTREAM_API_KEY.
viewer_key:            # A second key, which only reads and watches. Prefer to set it as VLMSTREAM_VIEWER_KEY.
no_auth: false         # true serves a network without a key.
lan: false             # true serves the local network, and makes a certificate and a key for that.
tls_cert:              # The path of your own PEM certificate.
tls_key:               # The path of its private key, unless that is in the same file.
data_dir:              # Empty means the user's data folder, such as ~/.local/share/vlmstream.
public_url:            # The service's address as seen through a proxy. It needs api_key, or no_auth.
request_timeout_s: 20  # A request is dropped if its headers take longer, or its body stops for this long.
allowed_hosts: []      # Further host names by which the service may be reached, such as a proxy's.
allowed_origins: []    # The origins of other web pages that may call the service.

# docs/settings.md describes these limits.
max_image_bytes: 33554432
max_image_pixels: 64000000
max_image_side: 32768
max_prompt_chars: 4000 # in a query
max_tokens: 1024
max_choices: 64
max_schema_bytes: 65536
max_schema_depth: 16
max_schema_ms: 500     # the processor time that compiling a schema may take
max_images: 16         # in a query
max_call_chars: 64000  # in all of a call's messages together
max_call_images: 64
max_messages: 64
max_calls: 32
max_queries: 32
max_examples: 64
max_streams: 256
max_json_bytes: 2097152
max_request_bytes: 67108864
max_request_values: 500000

retention_days: 30     # An alert that has ended is deleted after this many days.
history_mb: 200        # The most that the history of answers takes. 0 keeps none.
retention_mb: 1000     # When all alerts take more than this, the streams with the most lose their oldest.
examples_mb: 500       # A further example is refused when all examples take more than this. None is ever deleted.
clips_mb: 2000         # The same for clips. Their alerts stay.
moments_mb: 1000       # The most that remembered moments take. The streams with the most lose their oldest.
webhooks: []           # Each has a url, and optionally a secret, headers, `on` and health; see home.yaml.
notify: []             # Apprise URLs, such as ntfys://ntfy.sh/TOPIC, or mappings of url, streams and queries.
mqtt:                  # The broker: host, port, username, password, tls, prefix and discovery_prefix.
offline_s: 60          # Receivers are told of a camera or model that has failed for this long. 0 tells nobody.
timezone:              # The zone of rules' `during`, such as Europe/Berlin. Empty means this machine's.

stall_s: 10            # A source is offline after this many seconds without video.
poll_s: 1              # The seconds between requests to an address that returns a single image.
ray:                   # The address of a Ray cluster, or local to start one.
replicas:              # The number of replicas on Ray. Empty means one for each GPU, or else each Ray node.
ingest_workers:        # The most processes that decode video. Empty means one for each core, and 8 for crashing cameras.

# The streams that exist from the start, by id; see streams.yaml and cameras.yaml.
streams: {}
