#   VLMSTREAM_API_KEY=... docker compose --file deploy/compose.yaml up --detach
name: vlmstream

services:
  vlmstream:
    build: {context: .., dockerfile: deploy/Dockerfile}
    # HTTPS, with a certificate that the service signs itself. For your own, add --tls-cert and --tls-key.
    command: [serve, --lan]
    # WebRTC, and cameras that take only UDP, need the host's own network. Without those, `ports: ["8000:8000"]` will do.
    network_mode: host
    shm_size: 1gb  # frames pass between processes here, and Docker's default is 64 MB
    init: true
    restart: unless-stopped
    environment:
      VLMSTREAM_API_KEY: ${VLMSTREAM_API_KEY:?set it to a long random key}
      VLMSTREAM_VIEWER_KEY: ${VLMSTREAM_VIEWER_KEY:-}
    volumes:
      - data:/data
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('https://127.0.0.1:8000/healthz', verify=False, trust_env=False).raise_for_status()"]
      start_period: 10m  # the first start downloads the model
    # With NVIDIA's container toolkit:
    # gpus: all

volumes:
  data:
